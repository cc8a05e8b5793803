package io.halfmq.e2e;

import static io.halfmq.e2e.Standalone.await;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a fresh halfmq, and clients with their default settings, which include TLS. */
abstract class ClientTestBase {
  /** Long enough that no message comes back during a test. */
  static final Duration INVISIBLE = Duration.ofMinutes(10);

  static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

  Standalone halfmq;
  private final Deque<Executable> cleanup = new ArrayDeque<>();

  @BeforeEach
  void startHalfmq(@TempDir Path directory) throws IOException {
    halfmq = closeAfterTest(new Standalone(directory));
    halfmq.start(Standalone.CHECKED_TOPIC);
  }

  @AfterEach
  void stopClientsThenHalfmq() {
    assertAll(cleanup);
  }

  <T extends AutoCloseable> T closeAfterTest(T resource) {
    cleanup.push(resource::close);
    return resource;
  }

  ClientConfiguration configuration() {
    return ClientConfiguration.newBuilder().setEndpoints(halfmq.endpoint()).build();
  }

  ProducerBuilder producerBuilder(String topic) {
    return PROVIDER.newProducerBuilder().setClientConfiguration(configuration()).setTopics(topic);
  }

  SimpleConsumer consumer(String topic) throws ClientException {
    return closeAfterTest(
        PROVIDER
            .newSimpleConsumerBuilder()
            .setClientConfiguration(configuration())
            .setConsumerGroup("billing")
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(1))
            .build());
  }

  /** A message that {@code key} identifies, with a binary body and text that is not ASCII. */
  static MessageBuilder message(String topic, String key) {
    return PROVIDER
        .newMessageBuilder()
        .setTopic(topic)
        .setBody(body(key, 300))
        .setTag("created")
        .setKeys(key, "订单")
        .addProperty("key", key)
        .addProperty("note", "größe = \"1\"; 大");
  }

  static byte[] body(String seed, int length) {
    byte[] body = new byte[length];
    new Random(seed.hashCode()).nextBytes(body);
    return body;
  }

  /** Polls until at least {@code count} messages have come. */
  static List<MessageView> receive(SimpleConsumer consumer, int count) {
    List<MessageView> received = new ArrayList<>();
    await(count + " messages")
        .pollDelay(Duration.ZERO)
        .until(
            () -> {
              received.addAll(consumer.receive(32, INVISIBLE));
              return received.size() >= count;
            });
    for (MessageView each : received) {
      assertFalse(((MessageViewImpl) each).isCorrupted(), "the client rejects the body's digest");
    }
    return received;
  }

  /** Receives and acknowledges {@code atLeast} messages, and then more until a poll is empty. */
  static List<MessageView> drain(SimpleConsumer consumer, int atLeast) throws ClientException {
    List<MessageView> received = receive(consumer, atLeast);
    boolean more = !received.isEmpty();
    while (more) {
      more = received.addAll(consumer.receive(32, INVISIBLE));
    }
    for (MessageView each : received) {
      consumer.ack(each);
    }
    return received;
  }
}
