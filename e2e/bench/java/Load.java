import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;

/**
 * Transactions from a stock client, in a closed loop. The JVM outlives its producers, so that it
 * stays warm while no connection has to survive a paused server. It answers each line of input
 * with a line of JSON, and ends with its input.
 *
 * <pre>
 * open ADDRESS TOPIC THREADS BODY_BYTES
 * run SECONDS
 * close
 * </pre>
 */
abstract class Load {
  interface Step {
    void take() throws Exception;
  }

  /** What the threads of one run did. */
  static final class Tally {
    final long startNanos = System.nanoTime();
    final AtomicLong succeeded = new AtomicLong();
    final AtomicLong errors = new AtomicLong();
    final AtomicReference<String> firstError = new AtomicReference<>("");

    /** {@code completed} had taken effect by {@code endNanos}. */
    String report(long completed, long endNanos) {
      String error = firstError.get().replaceAll("[\"\\\\\\p{Cntrl}]", " ");
      return "{\"sent\":" + succeeded + ",\"completed\":" + completed
          + ",\"seconds\":" + (endNanos - startNanos) / 1e9
          + ",\"errors\":" + errors + ",\"firstError\":\"" + error + "\"}";
    }
  }

  String topic;
  byte[] body;
  private int threads;

  abstract void open(String address) throws Exception;

  abstract String run(int seconds) throws Exception;

  abstract void close() throws Exception;

  String obey(String[] words) throws Exception {
    switch (words[0]) {
      case "open" -> {
        topic = words[2];
        threads = Integer.parseInt(words[3]);
        body = new byte[Integer.parseInt(words[4])];
        ThreadLocalRandom.current().nextBytes(body);
        open(words[1]);
      }
      case "run" -> {
        return run(Integer.parseInt(words[1]));
      }
      case "close" -> close();
      default -> throw new IllegalArgumentException("unknown verb " + words[0]);
    }
    return "{}";
  }

  final Tally repeatFor(int seconds, Step step) throws InterruptedException {
    long end = System.nanoTime() + seconds * 1_000_000_000L;
    return repeatWhile(() -> System.nanoTime() - end < 0, step);
  }

  final Tally repeatWhile(BooleanSupplier more, Step step) throws InterruptedException {
    Tally tally = new Tally();
    List<Thread> workers = new ArrayList<>();
    for (int i = 0; i < threads; i++) {
      workers.add(new Thread(() -> work(more, step, tally)));
    }
    workers.forEach(Thread::start);
    for (Thread worker : workers) {
      worker.join();
    }
    return tally;
  }

  private static void work(BooleanSupplier more, Step step, Tally tally) {
    while (more.getAsBoolean()) {
      try {
        step.take();
        tally.succeeded.incrementAndGet();
      } catch (Exception error) {
        tally.errors.incrementAndGet();
        tally.firstError.compareAndSet("", error.toString());
      }
    }
  }

  final void serve() {
    // The clients' threads would keep the JVM alive.
    try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in))) {
      for (String line; (line = input.readLine()) != null; ) {
        System.out.println(obey(line.split(" ")));
      }
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }
}
