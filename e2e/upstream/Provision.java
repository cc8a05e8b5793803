import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Does what mqadmin would, without a JVM for each call. It answers each line of input with a line
 * of {@code ok}, {@code no} or {@code error TEXT}, and ends with its input.
 *
 * <pre>
 * topic NAME TYPE QUEUES
 * group NAME FIFO MAX_ATTEMPTS BACKOFF_MS...
 * default-group NAME
 * routed TOPIC
 * </pre>
 */
public final class Provision {
  private static final String BROKER = "127.0.0.1:10911";
  private static final DefaultMQAdminExt ADMIN = new DefaultMQAdminExt(30_000);

  public static void main(String[] args) throws Exception {
    ADMIN.start();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      try {
        System.out.println(obey(line.split(" ")) ? "ok" : "no");
      } catch (Exception error) {
        System.out.println("error " + error.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  private static boolean obey(String[] words) throws Exception {
    switch (words[0]) {
      case "topic" -> {
        int queues = Integer.parseInt(words[3]);
        TopicConfig topic = new TopicConfig(words[1], queues, queues);
        topic.setAttributes(new HashMap<>(Map.of("+message.type", words[2])));
        ADMIN.createAndUpdateTopicConfig(BROKER, topic);
      }
      case "group" -> {
        SubscriptionGroupConfig group = new SubscriptionGroupConfig();
        group.setGroupName(words[1]);
        group.setConsumeMessageOrderly(Boolean.parseBoolean(words[2]));
        group.setRetryMaxTimes(Integer.parseInt(words[3]) - 1);
        CustomizedRetryPolicy backoff = new CustomizedRetryPolicy();
        backoff.setNext(Arrays.stream(words).skip(4).mapToLong(Long::parseLong).toArray());
        group.getGroupRetryPolicy().setCustomizedRetryPolicy(backoff);
        ADMIN.createAndUpdateSubscriptionGroupConfig(BROKER, group);
      }
      case "default-group" -> {
        SubscriptionGroupConfig group = new SubscriptionGroupConfig();
        group.setGroupName(words[1]);
        ADMIN.createAndUpdateSubscriptionGroupConfig(BROKER, group);
      }
      case "routed" -> {
        try {
          ADMIN.examineTopicRouteInfo(words[1]);
        } catch (MQClientException unknown) {
          return false;
        }
      }
      default -> throw new IllegalArgumentException("unknown verb " + words[0]);
    }
    return true;
  }
}
