import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Split SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period. */
public class Split {
    public static void main(String[] arguments) {
        ThreadMXBean clock = ManagementFactory.getThreadMXBean();
        Ledger.spin(100000, clock.getCurrentThreadCpuTime());
        System.out.println("ready");
        new Ledger().settle(clock, Double.parseDouble(arguments[0]));
    }
}

class Ledger {
    static long spin(long count, long value) {
        // This makes it too long to inline. Copies of one loop differ in speed, above all under an emulator.
        if (count < 0)
            return new long[] {2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2,
                               2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2}.length;
        for (long i = 0; i < count; i++)
            value = (value * 75 + 74) % 65537;
        return value;
    }

    long sixty(long unit, long value) {
        return spin(6 * unit, value);
    }

    long thirty(long unit, long value) {
        return spin(3 * unit, value);
    }

    long ten(long unit, long value) {
        return spin(unit, value);
    }

    void settle(ThreadMXBean clock, double seconds) {
        long value = 1;
        while (clock.getCurrentThreadCpuTime() < seconds * 1e9) {
            for (int round = 0; round < 20; round++) {
                long unit = 2000 + value % 2000;
                value = ten(unit, thirty(unit, sixty(unit, value))) + 1;
            }
        }
    }
}
