/** Chain: spends its time under first, second, third and fourth, until it is ended. */
public class Chain {
    static long sink;

    static long fourth(long value) {
        for (int i = 0; i < 400000; i++)
            value = value * 31 + (value >>> 7);
        return value;
    }

    static long third(long value) {
        return fourth(value) + 3;
    }

    static long second(long value) {
        return third(value) + 2;
    }

    static long first(long value) {
        return second(value) + 1;
    }

    public static void main(String[] arguments) {
        sink = first(sink);
        System.out.println("ready");
        while (true)
            sink = first(sink);
    }
}
