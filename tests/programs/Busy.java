/** Busy SECONDS: spends its time in compiled code that native code has called. */
public class Busy {
    static long sink;

    static long mix(long value) {
        for (int i = 0; i < 100000; i++)
            value = value * 31 + (value >>> 7);
        return value;
    }

    static void drive(long end) {
        while (System.nanoTime() < end)
            sink += mix(sink);
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        drive(System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9));
    }
}
