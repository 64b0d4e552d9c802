import java.lang.management.ManagementFactory;

/** Busy SECONDS: spends that much CPU time in compiled code that native code has called. */
public class Busy {
    static long sink;

    static long mix(long value) {
        for (int i = 0; i < 100000; i++)
            value = value * 31 + (value >>> 7);
        return value;
    }

    static long used() {
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
    }

    static void drive(long end) {
        while (used() < end)
            for (int round = 0; round < 20; round++)
                sink += mix(sink);
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        drive(used() + (long) (Double.parseDouble(arguments[0]) * 1e9));
    }
}
