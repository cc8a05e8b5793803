package io.halfmq.e2e;

import static java.time.Duration.ofSeconds;
import static org.apache.rocketmq.client.apis.consumer.FilterExpression.SUB_ALL;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MessagesTest extends ClientTestBase {
  private static final String TOPIC = "events";

  private Producer producer;

  @BeforeEach
  void startProducer() throws ClientException {
    producer = closeAfterTest(producerBuilder(TOPIC).build());
  }

  private Content send(MessageBuilder builder) throws ClientException {
    Message message = builder.build();
    return Content.of(message, producer.send(message));
  }

  /** One poll of the default group that outlasts an invisible time of 2 s. */
  private List<MessageView> longerPoll() throws ClientException {
    return drain(consumer(TOPIC, "billing", SUB_ALL, ofSeconds(3)), 0);
  }

  @Test
  void eachGroupGetsEveryMessage() throws Exception {
    List<Content> sent = new ArrayList<>();
    for (int n = 0; n < 40; n++) {
      sent.add(send(message(TOPIC, "event-" + n)));
    }

    for (String group : List.of("billing", "shipping")) {
      SimpleConsumer consumer = consumer(TOPIC, group, SUB_ALL, ofSeconds(1));
      assertEquals(Content.sorted(sent), Content.of(drain(consumer, sent.size())));
    }
  }

  @Test
  void theLargestBodyArrivesIntact() throws Exception {
    Content sent = send(message(TOPIC, "large").setBody(body("large", 4 << 20)));

    assertEquals(List.of(sent), Content.of(receive(consumer(TOPIC), 1, INVISIBLE)));
  }

  @Test
  void aTagFilterSelectsWholeTags() throws Exception {
    Content paid = send(message(TOPIC, "1").setTag("paid"));
    send(message(TOPIC, "2").setTag("unpaid"));
    Content shipped = send(message(TOPIC, "3").setTag("shipped"));
    send(message(TOPIC, "4").setTag("paid-twice"));

    FilterExpression filter = new FilterExpression("paid || shipped");
    List<MessageView> received = drain(consumer(TOPIC, "billing", filter, ofSeconds(1)), 2);

    assertEquals(Content.sorted(List.of(paid, shipped)), Content.of(received));
  }

  @Test
  void aMessageReturnsUntilItIsAcknowledged() throws Exception {
    Content sent = send(message(TOPIC, "retried"));
    SimpleConsumer consumer = consumer(TOPIC);

    long beforeReceive = System.nanoTime();
    List<MessageView> deliveries = new ArrayList<>();
    for (int invisibleSeconds : List.of(1, 1, 2)) {
      deliveries.addAll(receive(consumer, 1, ofSeconds(invisibleSeconds)));
    }
    assertTrue(Duration.ofNanos(System.nanoTime() - beforeReceive).toSeconds() >= 2);
    assertEquals(
        List.of(1, 2, 3), deliveries.stream().map(MessageView::getDeliveryAttempt).toList());
    assertEquals(List.of(sent, sent, sent), Content.of(deliveries));

    consumer.ack(deliveries.get(2));
    assertEquals(List.of(), longerPoll());
  }

  @Test
  void invisibilityCanBeExtendedAndCutShort() throws Exception {
    Content sent = send(message(TOPIC, "slow"));
    SimpleConsumer consumer = consumer(TOPIC);
    MessageView first = receive(consumer, 1, ofSeconds(2)).get(0);

    consumer.changeInvisibleDuration(first, INVISIBLE);
    assertEquals(List.of(), longerPoll());

    consumer.changeInvisibleDuration(first, ofSeconds(1));
    List<MessageView> again = receive(consumer, 1, INVISIBLE);
    assertEquals(List.of(sent), Content.of(again));
    assertEquals(2, again.get(0).getDeliveryAttempt());
  }
}
