import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.ReentrantLock;

/** The main thread keeps a monitor and a lock that two others want. A third waits for work. */
public class Contend {
    static final Object books = new Object();
    static final ReentrantLock till = new ReentrantLock();

    static void auditBooks() {
        synchronized (books) {
            System.exit(1);
        }
    }

    static void countTill() {
        till.lock();
    }

    static void awaitOrders() {
        try {
            new LinkedBlockingQueue<String>().take();
        } catch (InterruptedException e) {
            System.exit(1);
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        till.lock();
        synchronized (books) {
            new Thread(Contend::auditBooks).start();
            new Thread(Contend::countTill).start();
            new Thread(Contend::awaitOrders).start();
            System.out.println("ready");
            Thread.sleep(Long.MAX_VALUE);
        }
    }
}
