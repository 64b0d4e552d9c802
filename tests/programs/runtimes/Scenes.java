import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.LongUnaryOperator;

/** Scenes LIBRARY | classes FOLDER | virtual: plays its scenes in turn until it is ended. */
public class Scenes {
    static volatile long sink;
    static volatile Object kept;

    static long spin(long count, long value) {
        for (long i = 0; i < count; i++) // in spin
            value = (value * 75 + 74) % 65537; // in spin
        return value;
    }

    static native long callBack(long count);

    static long calledBack(long count) {
        return spin(count, sink); // calls spin
    }

    static long throughC() {
        return callBack(100000); // calls callBack
    }

    static long descend(int depth) {
        return depth == 0 ? spin(100000, sink) : descend(depth - 1) + 1;
    }

    static long deep() {
        return descend(100);
    }

    /** Calls of these are mostly prologues, epilogues and the search for the callee. */
    interface Shape {
        long area(long value);
    }

    static final Shape[] SHAPES = {new Circle(), new Square(), new Star()};

    static class Circle implements Shape {
        public long area(long value) {
            return value + 1;
        }
    }

    static class Square implements Shape {
        public long area(long value) {
            return value * 3;
        }
    }

    static class Star implements Shape {
        public long area(long value) {
            return SHAPES[(int) (value & 1)].area(value);
        }
    }

    static long shapes() {
        long value = sink;
        for (int i = 0; i < 40000; i++)
            value += SHAPES[i % 3].area(value);
        return value;
    }

    static final long[] FROM = new long[1 << 16], TO = new long[1 << 16];

    static void copies() {
        for (int i = 0; i < 20; i++)
            System.arraycopy(FROM, i, TO, 0, FROM.length - i);
    }

    static long lambdas() {
        LongUnaryOperator operator = value -> spin(100000, value);
        return operator.applyAsLong(sink);
    }

    static void garbage() {
        for (int i = 0; i < 2000; i++)
            kept = new long[200];
    }

    static void play() {
        for (int round = 0;; round++) {
            sink = throughC() + deep() + shapes() + lambdas();
            copies();
            garbage();
            if (round % 50 == 0)
                System.gc();
        }
    }

    /** Each copy of it has another name of the same length, and is likely to get the addresses of the last. */
    public static class Made_____ implements LongUnaryOperator {
        public long applyAsLong(long value) {
            for (long i = 0; i < 20000; i++)
                value = (value * 75 + 74) % 65537;
            return value;
        }
    }

    static class Loader extends ClassLoader {
        LongUnaryOperator make(String template, String name) throws Exception {
            byte[] bytes = template.replace("Made_____", name).getBytes(StandardCharsets.ISO_8859_1);
            return (LongUnaryOperator) defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        }
    }

    static void even(LongUnaryOperator made) {
        for (int i = 0; i < 100; i++)
            sink = made.applyAsLong(sink);
    }

    static void odd(LongUnaryOperator made) {
        for (int i = 0; i < 100; i++)
            sink = made.applyAsLong(sink);
    }

    static void classes(String folder) throws Exception {
        String template = new String(Files.readAllBytes(Paths.get(folder, "Scenes$Made_____.class")), StandardCharsets.ISO_8859_1);
        for (int number = 10000;; number++) {
            even(new Loader().make(template, "even" + number));
            System.gc();
            odd(new Loader().make(template, "odd_" + number));
            System.gc();
        }
    }

    static void hasYielded() {
        Thread.yield();
        sink = spin(100000, sink);
    }

    static void neverYields() {
        sink = spin(100000, sink);
    }

    static void virtual() throws Exception {
        Method start = Thread.class.getMethod("startVirtualThread", Runnable.class);
        while (true) {
            ((Thread) start.invoke(null, (Runnable) Scenes::neverYields)).join();
            ((Thread) start.invoke(null, (Runnable) Scenes::hasYielded)).join();
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        if (arguments[0].equals("classes"))
            classes(arguments[1]);
        if (arguments[0].equals("virtual"))
            virtual();
        System.load(arguments[0]);
        play();
    }
}
