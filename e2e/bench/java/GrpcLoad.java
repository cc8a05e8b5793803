import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/**
 * The gRPC client. Its further verb, {@code check-twice COUNT}, leaves that many halves undecided,
 * and commits each at its second check.
 */
final class GrpcLoad extends Load {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final int CHECK_PATIENCE_SECONDS = 30;

  private final Map<String, Integer> checksById = new ConcurrentHashMap<>();
  private final Semaphore secondChecks = new Semaphore(0);
  private volatile boolean answersChecks;
  private Producer producer;

  public static void main(String[] args) {
    new GrpcLoad().serve();
  }

  @Override
  String obey(String[] words) throws Exception {
    boolean isCheckTwice = words[0].equals("check-twice");
    return isCheckTwice ? checkTwice(Integer.parseInt(words[1])) : super.obey(words);
  }

  @Override
  void open(String address) throws Exception {
    var config = ClientConfiguration.newBuilder().setEndpoints(address).enableSsl(false).build();
    producer =
        PROVIDER
            .newProducerBuilder()
            .setClientConfiguration(config)
            .setTopics(topic)
            .setTransactionChecker(this::check)
            .build();
  }

  @Override
  String run(int seconds) throws Exception {
    Tally tally = repeatFor(seconds, () -> sendHalf().commit());
    return tally.report(tally.succeeded.get(), System.nanoTime());
  }

  @Override
  void close() throws Exception {
    producer.close();
  }

  private String checkTwice(int count) throws Exception {
    answersChecks = true;
    AtomicInteger left = new AtomicInteger(count);
    Tally tally = repeatWhile(() -> left.getAndDecrement() > 0, this::sendHalf);
    long completed = 0;
    while (completed < tally.succeeded.get()
        && secondChecks.tryAcquire(CHECK_PATIENCE_SECONDS, TimeUnit.SECONDS)) {
      completed++;
    }
    return tally.report(completed, System.nanoTime());
  }

  private Transaction sendHalf() throws Exception {
    Transaction transaction = producer.beginTransaction();
    producer.send(PROVIDER.newMessageBuilder().setTopic(topic).setBody(body).build(), transaction);
    return transaction;
  }

  private TransactionResolution check(MessageView half) {
    if (!answersChecks) {
      return TransactionResolution.UNKNOWN;
    }
    int checks = checksById.merge(half.getMessageId().toString(), 1, Integer::sum);
    if (checks == 2) {
      secondChecks.release();
    }
    return checks == 1 ? TransactionResolution.UNKNOWN : TransactionResolution.COMMIT;
  }
}
