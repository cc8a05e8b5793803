import java.util.List;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The classic client. Its commits are one-way, so only a visible message counts as completed. */
final class ClassicLoad extends Load implements TransactionListener {
  /** What is not visible after this long without progress counts as lost. */
  private static final long PATIENCE_NANOS = 10_000_000_000L;

  private TransactionMQProducer producer;
  private List<MessageQueue> queues;
  private long visibleBefore;

  public static void main(String[] args) {
    new ClassicLoad().serve();
  }

  @Override
  void open(String address) throws Exception {
    producer = new TransactionMQProducer("bench-java");
    producer.setNamesrvAddr(address);
    producer.setTransactionListener(this);
    producer.start();
    queues = producer.fetchPublishMessageQueues(topic);
    visibleBefore = visible();
  }

  @Override
  String run(int seconds) throws Exception {
    Tally tally = repeatFor(seconds, this::transact);
    long completed = 0;
    long lastGrowth = System.nanoTime();
    while (completed < tally.succeeded.get() && System.nanoTime() - lastGrowth < PATIENCE_NANOS) {
      long now = visible() - visibleBefore;
      if (now > completed) {
        completed = now;
        lastGrowth = System.nanoTime();
      } else {
        Thread.sleep(10);
      }
    }
    visibleBefore += completed;
    return tally.report(completed, lastGrowth);
  }

  @Override
  void close() {
    producer.shutdown();
  }

  private void transact() throws Exception {
    var status = producer.sendMessageInTransaction(new Message(topic, body), null).getSendStatus();
    if (status != SendStatus.SEND_OK) {
      throw new IllegalStateException(status.toString());
    }
  }

  @SuppressWarnings("deprecation")
  private long visible() throws Exception {
    long sum = 0;
    for (MessageQueue queue : queues) {
      sum += producer.maxOffset(queue);
    }
    return sum;
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message half, Object argument) {
    return LocalTransactionState.COMMIT_MESSAGE;
  }

  /** A second commit could make a message visible twice, or hide that the first was lost. */
  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt half) {
    return LocalTransactionState.UNKNOW;
  }
}
