package io.halfmq.e2e;

import static io.halfmq.e2e.Standalone.CHECKED_TOPIC;
import static io.halfmq.e2e.Standalone.MAX_CHECKS;
import static io.halfmq.e2e.Standalone.UNCHECKED_TOPIC;
import static io.halfmq.e2e.Standalone.await;
import static org.apache.rocketmq.client.apis.producer.TransactionResolution.COMMIT;
import static org.apache.rocketmq.client.apis.producer.TransactionResolution.ROLLBACK;
import static org.apache.rocketmq.client.apis.producer.TransactionResolution.UNKNOWN;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.halfmq.e2e.Standalone.Listed;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.junit.jupiter.api.Test;

class TransactionsTest extends ClientTestBase {
  private record Half(Content content, Transaction transaction, String transactionId) {
    Listed listed(int checks) {
      return new Listed(transactionId, content.topic(), content.id(), checks);
    }
  }

  private record Check(Content content, long nanoTime) {}

  private final List<Check> checks = new CopyOnWriteArrayList<>();

  /** Its checker answers by message key. For any other key it says UNKNOWN, which is silence. */
  private Producer producer(String topic, Map<String, TransactionResolution> answers)
      throws ClientException {
    TransactionChecker checker =
        view -> {
          checks.add(new Check(Content.of(view), System.nanoTime()));
          return answers.getOrDefault(view.getProperties().get("key"), UNKNOWN);
        };
    return closeAfterTest(producerBuilder(topic).setTransactionChecker(checker).build());
  }

  private static Half sendHalf(Producer producer, MessageBuilder builder) throws ClientException {
    Message message = builder.build();
    Transaction transaction = producer.beginTransaction();
    SendReceiptImpl receipt = (SendReceiptImpl) producer.send(message, transaction);
    return new Half(Content.of(message, receipt), transaction, receipt.getTransactionId());
  }

  private List<Content> checked() {
    return checks.stream().map(Check::content).toList();
  }

  private double outcomes(String topic, String outcome) throws IOException {
    return halfmq.metric("halfmq_transactions_total", topic, "outcome=\"" + outcome + "\"");
  }

  @Test
  void onlyACommittedHalfIsDelivered() throws Exception {
    Producer producer = producer(UNCHECKED_TOPIC, Map.of());
    SimpleConsumer consumer = consumer(UNCHECKED_TOPIC);
    Half committed = sendHalf(producer, message(UNCHECKED_TOPIC, "committed"));
    Half rolledBack = sendHalf(producer, message(UNCHECKED_TOPIC, "rolled-back"));

    assertEquals(List.of(), drain(consumer, 0));
    assertEquals(2, halfmq.metric("halfmq_half_messages_pending", UNCHECKED_TOPIC));

    // Repeating a decision is harmless.
    for (int round = 0; round < 2; round++) {
      committed.transaction().commit();
      rolledBack.transaction().rollback();
    }

    assertEquals(List.of(committed.content()), Content.of(drain(consumer, 1)));
    assertEquals(0, halfmq.metric("halfmq_half_messages_pending", UNCHECKED_TOPIC));
    assertEquals(1, outcomes(UNCHECKED_TOPIC, "committed"));
    assertEquals(1, outcomes(UNCHECKED_TOPIC, "rolled_back"));
  }

  @Test
  void aCheckSettlesAnUndecidedHalf() throws Exception {
    Producer producer =
        producer(CHECKED_TOPIC, Map.of("committed", COMMIT, "rolled-back", ROLLBACK));
    Half committed = sendHalf(producer, message(CHECKED_TOPIC, "committed"));
    Half rolledBack = sendHalf(producer, message(CHECKED_TOPIC, "rolled-back"));

    await("the commit").until(() -> outcomes(CHECKED_TOPIC, "committed") == 1);
    await("the rollback").until(() -> outcomes(CHECKED_TOPIC, "rolled_back") == 1);

    assertTrue(checked().containsAll(List.of(committed.content(), rolledBack.content())));
    assertEquals(List.of(committed.content()), Content.of(drain(consumer(CHECKED_TOPIC), 1)));
    assertEquals(List.of(), halfmq.transactions("pending"));
  }

  @Test
  void anUnansweredHalfIsParked() throws Exception {
    Half half = sendHalf(producer(CHECKED_TOPIC, Map.of()), message(CHECKED_TOPIC, "silent"));
    SimpleConsumer consumer = consumer(CHECKED_TOPIC);

    await("parking").until(() -> halfmq.metric("halfmq_half_messages_parked", CHECKED_TOPIC) == 1);

    // This empty poll lasts one more interval, in which no further check may come.
    assertEquals(List.of(), drain(consumer, 0));
    assertEquals(MAX_CHECKS, checks.size());
    assertEquals(MAX_CHECKS, halfmq.metric("halfmq_transaction_checks_total", CHECKED_TOPIC));
    assertEquals(0, halfmq.metric("halfmq_half_messages_pending", CHECKED_TOPIC));
    assertEquals(List.of(half.listed(MAX_CHECKS)), halfmq.transactions("parked"));

    // A late decision still counts.
    half.transaction().commit();
    assertEquals(List.of(half.content()), Content.of(drain(consumer, 1)));
  }

  @Test
  void aCommitAfterARollbackIsAConflict() throws Exception {
    Half half = sendHalf(producer(UNCHECKED_TOPIC, Map.of()), message(UNCHECKED_TOPIC, "disputed"));
    half.transaction().rollback();

    ClientException refusal = assertThrows(ClientException.class, half.transaction()::commit);

    // PRECONDITION_FAILED. The client shows the code only in its message.
    assertTrue(refusal.getMessage().contains("response-code=42800"), refusal.getMessage());
    assertEquals(List.of(half.listed(0)), halfmq.transactions("conflicted"));
    assertEquals(1, halfmq.metric("halfmq_half_messages_conflicted", UNCHECKED_TOPIC));
    assertEquals(List.of(), drain(consumer(UNCHECKED_TOPIC), 0));
  }

  @Test
  void immunityDelaysTheFirstCheck() throws Exception {
    Producer producer = producer(CHECKED_TOPIC, Map.of("immune", COMMIT));
    long beforeSend = System.nanoTime();
    sendHalf(
        producer,
        message(CHECKED_TOPIC, "immune").addProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "3"));

    await("the first check").until(() -> !checks.isEmpty());

    Duration delay = Duration.ofNanos(checks.get(0).nanoTime() - beforeSend);
    assertTrue(delay.toSeconds() >= 3, "checked after " + delay);
  }

  @Test
  void aHalfIsCheckedAfterTheServerIsKilled() throws Exception {
    Producer producer = producer(UNCHECKED_TOPIC, Map.of("survivor", COMMIT));
    Half half = sendHalf(producer, message(UNCHECKED_TOPIC, "survivor"));

    halfmq.kill();
    assertEquals(List.of(), checked());
    // The new policy makes the half overdue. The client reopens its stream by itself.
    halfmq.start(UNCHECKED_TOPIC);

    assertEquals(List.of(half.content()), Content.of(drain(consumer(UNCHECKED_TOPIC), 1)));
    assertEquals(half.content(), checked().get(0));
  }
}
