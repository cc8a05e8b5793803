package io.halfmq.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;

/**
 * A producer and a consumer with default settings, which e2e/pods/drivers.py works. Arguments: the
 * endpoint and the topic. Each line of input is {@code ID VERB [KEY [DECISION]]}, and is answered
 * by {@code ID ok WORDS} or {@code ID error TEXT}. It ends with its input.
 */
public final class Puppet {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final int THREADS = 4;

  private final String topic;
  private final Producer producer;
  private final SimpleConsumer consumer;
  private final Map<String, Transaction> open = new ConcurrentHashMap<>();

  /** The application's database, from which checks are answered. */
  private final Map<String, TransactionResolution> decided = new ConcurrentHashMap<>();

  private Puppet(String endpoint, String topic) throws ClientException {
    this.topic = topic;
    ClientConfiguration defaults = ClientConfiguration.newBuilder().setEndpoints(endpoint).build();
    producer =
        PROVIDER
            .newProducerBuilder()
            .setClientConfiguration(defaults)
            .setTopics(topic)
            .setTransactionChecker(
                view -> decided.getOrDefault(key(view), TransactionResolution.UNKNOWN))
            .build();
    consumer =
        PROVIDER
            .newSimpleConsumerBuilder()
            .setClientConfiguration(defaults)
            .setConsumerGroup("billing")
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(1))
            .build();
  }

  public static void main(String[] args) throws Exception {
    Puppet puppet = new Puppet(args[0], args[1]);
    ExecutorService threads = Executors.newFixedThreadPool(THREADS);
    new BufferedReader(new InputStreamReader(System.in, UTF_8))
        .lines()
        .map(line -> line.split(" "))
        .forEach(
            words -> threads.execute(() -> System.out.println(words[0] + puppet.reply(words))));
    System.exit(0);
  }

  private static String key(MessageView view) {
    return view.getProperties().get("key");
  }

  private String reply(String[] words) {
    try {
      return " ok " + obey(words);
    } catch (ClientException | RuntimeException error) {
      return " error " + error.toString().replace('\n', ' ');
    }
  }

  private String obey(String[] words) throws ClientException {
    switch (words[1]) {
      case "ready" -> {}
      case "half" -> {
        return half(words[2]);
      }
      case "record" -> decided.put(words[2], TransactionResolution.valueOf(words[3]));
      case "end" -> end(words[2]);
      case "consume" -> {
        return consume();
      }
      default -> throw new IllegalArgumentException("unknown verb " + words[1]);
    }
    return "";
  }

  private String half(String key) throws ClientException {
    Message message =
        PROVIDER
            .newMessageBuilder()
            .setTopic(topic)
            .setBody(key.getBytes(UTF_8))
            .addProperty("key", key)
            .build();
    Transaction transaction = producer.beginTransaction();
    SendReceiptImpl receipt = (SendReceiptImpl) producer.send(message, transaction);
    open.put(key, transaction);
    return receipt.getMessageId() + " " + receipt.getTransactionId();
  }

  private void end(String key) throws ClientException {
    if (decided.get(key) == TransactionResolution.COMMIT) {
      open.remove(key).commit();
    } else {
      open.remove(key).rollback();
    }
  }

  private String consume() throws ClientException {
    List<MessageView> received = consumer.receive(32, Duration.ofSeconds(10));
    // A message whose acknowledgement fails comes again.
    received.forEach(consumer::ackAsync);
    return received.stream().map(v -> key(v) + "=" + v.getMessageId()).collect(joining(" "));
  }
}
