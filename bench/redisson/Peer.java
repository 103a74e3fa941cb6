import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.locks.LockSupport;
import org.redisson.Redisson;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Uses Redisson's RLock as each line of stdin says, and answers each with a line. */
public class Peer {
    private static final List<RedissonClient> benchClients = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        RedissonClient redisson = connect(args[0]);
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            System.out.println(obey(redisson, line.split(" ")));
        }
        System.exit(0);
    }

    private static Object obey(RedissonClient redisson, String[] words) throws Exception {
        RLock lock = redisson.getLock(words[1]);
        switch (words[0]) {
            case "try":
                return lock.tryLock();
            case "lock": // NAME LEASE_MS
                lock.lock(Long.parseLong(words[2]), TimeUnit.MILLISECONDS);
                break;
            case "unlock":
                lock.unlock();
                break;
            case "count": // NAME KEY TIMES
                RAtomicLong counter = redisson.getAtomicLong(words[2]);
                for (int i = Integer.parseInt(words[3]); i > 0; i--) {
                    lock.lock();
                    counter.set(counter.get() + 1);
                    lock.unlock();
                    Thread.sleep(2);
                }
                break;
            case "connect": // ADDRESS CLIENTS
                benchClients.forEach(RedissonClient::shutdown);
                benchClients.clear();
                for (int i = Integer.parseInt(words[2]); i > 0; i--) {
                    benchClients.add(connect(words[1]));
                }
                break;
            case "bench": // RUN THREADS SHARED HOLD_NS PAUSE_NS DURATION_NS
                return bench(words[1], Integer.parseInt(words[2]), Boolean.parseBoolean(words[3]),
                        Long.parseLong(words[4]), Long.parseLong(words[5]), Long.parseLong(words[6]));
            default:
                throw new IllegalArgumentException(words[0]);
        }
        return "done";
    }

    private static RedissonClient connect(String address) {
        Config config = new Config();
        config.useSingleServer().setAddress("redis://" + address);
        return Redisson.create(config);
    }

    /** The loop of workload.go. */
    private static String bench(String run, int threadsEach, boolean shared, long hold, long pause, long duration)
            throws InterruptedException {
        int[] holds = new int[benchClients.size() * threadsEach];
        AtomicIntegerArray inside = new AtomicIntegerArray(holds.length);
        List<Long> waits = Collections.synchronizedList(new ArrayList<>());
        List<Thread> threads = new ArrayList<>();
        long end = System.nanoTime() + duration;
        for (int i = 0; i < holds.length; i++) {
            int worker = i, name = shared ? 0 : i;
            RLock lock = benchClients.get(i / threadsEach).getLock("bench:" + run + ":" + name);
            threads.add(new Thread(() -> {
                for (long began; (began = System.nanoTime()) < end; LockSupport.parkNanos(pause)) {
                    boolean entered = tryLock(lock, end - began);
                    waits.add(System.nanoTime() - began);
                    if (!entered) {
                        return;
                    }
                    if (inside.incrementAndGet(name) != 1) {
                        throw new IllegalStateException("two holders");
                    }
                    for (long until = System.nanoTime() + hold; System.nanoTime() < until; ) {
                        LockSupport.parkNanos(until - System.nanoTime()); // may return early
                    }
                    inside.decrementAndGet(name);
                    lock.unlock();
                    holds[worker]++;
                }
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        Collections.sort(waits);
        return "{\"Holds\":" + Arrays.toString(holds) + ",\"P999\":" + waits.get((int) (waits.size() * 999L / 1000)) + "}";
    }

    private static boolean tryLock(RLock lock, long nanos) {
        try {
            return lock.tryLock(nanos, TimeUnit.NANOSECONDS);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }
}
