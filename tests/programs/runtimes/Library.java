import java.math.BigInteger;
import java.security.MessageDigest;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.CRC32;

/** Many short calls in the JDK's own classes, with intrinsics, locks and exceptions, until it is ended. */
public class Library {
    static volatile Object kept;

    static void maps() {
        Map<String, Integer> counts = new HashMap<>();
        for (int i = 0; i < 2000; i++)
            counts.merge("key" + i * 31 % 997, 1, Integer::sum);
        kept = new TreeMap<>(counts);
    }

    static void streams() {
        kept = IntStream.range(0, 2000).boxed().filter(x -> x % 3 != 0).map(x -> x * x % 101).sorted().collect(Collectors.groupingBy(x -> x % 7));
    }

    static void text() {
        StringBuilder text = new StringBuilder();
        for (int i = 0; i < 100; i++)
            text.append(String.format("%d:%s ", i, Math.sin(i)));
        for (Matcher found = Pattern.compile("(\\d+):(-?0\\.\\d+)").matcher(text); found.find();)
            kept = found.group(2);
        kept = text.indexOf("99:-0.99920683418");
    }

    static void numbers() throws Exception {
        kept = MessageDigest.getInstance("SHA-256").digest(new byte[20000]);
        kept = BigInteger.valueOf(7).pow(2000).toString();
        new CRC32().update(new byte[20000]);
    }

    static synchronized void failures() {
        for (int i = 0; i < 20; i++) {
            try {
                Integer.parseInt("x" + i);
            } catch (NumberFormatException failure) {
                kept = failure;
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        while (true) {
            maps();
            streams();
            text();
            numbers();
            failures();
        }
    }
}
