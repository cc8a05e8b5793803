import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The gRPC client. */
final class GrpcLoad extends Load {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

  private Producer producer;

  public static void main(String[] args) {
    new GrpcLoad().serve();
  }

  @Override
  void open(String address) throws Exception {
    var config = ClientConfiguration.newBuilder().setEndpoints(address).enableSsl(false).build();
    producer =
        PROVIDER
            .newProducerBuilder()
            .setClientConfiguration(config)
            .setTopics(topic)
            .setTransactionChecker(half -> TransactionResolution.UNKNOWN)
            .build();
  }

  @Override
  String run(int seconds) throws Exception {
    Tally tally = repeatFor(seconds, this::transact);
    return tally.report(tally.succeeded.get(), System.nanoTime());
  }

  @Override
  void close() throws Exception {
    producer.close();
  }

  private void transact() throws Exception {
    Transaction transaction = producer.beginTransaction();
    producer.send(PROVIDER.newMessageBuilder().setTopic(topic).setBody(body).build(), transaction);
    transaction.commit();
  }
}
