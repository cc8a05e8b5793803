import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * The classic client. Its commits are one-way, so only a visible message counts as completed. Its
 * further verb, {@code check-twice COUNT}, leaves that many halves undecided, and commits each at
 * its second check.
 */
final class ClassicLoad extends Load implements TransactionListener {
  /** What is not visible after this long without progress counts as lost. */
  private static final long PATIENCE_NANOS = 10_000_000_000L;

  private final Set<String> checked = ConcurrentHashMap.newKeySet();
  private volatile boolean awaitsChecks;
  private TransactionMQProducer producer;
  private List<MessageQueue> queues;
  private long visibleBefore;

  public static void main(String[] args) {
    new ClassicLoad().serve();
  }

  @Override
  String obey(String[] words) throws Exception {
    if (!words[0].equals("check-twice")) {
      return super.obey(words);
    }
    awaitsChecks = true;
    AtomicInteger left = new AtomicInteger(Integer.parseInt(words[1]));
    return awaitVisible(repeatWhile(() -> left.getAndDecrement() > 0, this::transact));
  }

  @Override
  void open(String address) throws Exception {
    producer = new TransactionMQProducer("bench-java");
    producer.setNamesrvAddr(address);
    producer.setTransactionListener(this);
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    producer.start();
    queues = producer.fetchPublishMessageQueues(topic);
    visibleBefore = visible();
  }

  @Override
  String run(int seconds) throws Exception {
    return awaitVisible(repeatFor(seconds, this::transact));
  }

  private String awaitVisible(Tally tally) throws Exception {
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
    return awaitsChecks ? LocalTransactionState.UNKNOW : LocalTransactionState.COMMIT_MESSAGE;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt half) {
    // In a run, a second commit could make a message visible twice, or hide that the first was lost.
    boolean commits = awaitsChecks && !checked.add(half.getTransactionId());
    return commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
  }
}
