package io.halfmq.e2e;

import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;

/** Everything about a message that must reach a consumer or checker intact. */
record Content(
    String id,
    String topic,
    ByteBuffer body,
    String tag,
    Set<String> keys,
    Map<String, String> properties) {

  static Content of(Message sent, SendReceipt receipt) {
    return new Content(
        receipt.getMessageId().toString(),
        sent.getTopic(),
        sent.getBody(),
        sent.getTag().orElse(null),
        Set.copyOf(sent.getKeys()),
        sent.getProperties());
  }

  static Content of(MessageView received) {
    var properties = new HashMap<>(received.getProperties());
    // A check adds this count, which the scenario table asserts.
    properties.remove("TRANSACTION_CHECK_TIMES");
    return new Content(
        received.getMessageId().toString(),
        received.getTopic(),
        received.getBody(),
        received.getTag().orElse(null),
        Set.copyOf(received.getKeys()),
        properties);
  }

  static List<Content> of(Collection<MessageView> received) {
    return sorted(received.stream().map(Content::of).toList());
  }

  static List<Content> sorted(Collection<Content> contents) {
    return contents.stream().sorted(Comparator.comparing(Content::id)).toList();
  }
}
