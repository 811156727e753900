import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.nio.charset.StandardCharsets;
import java.text.DecimalFormat;
import java.text.DecimalFormatSymbols;
import java.text.ParsePosition;
import java.text.SimpleDateFormat;
import java.util.Date;
import java.util.Locale;
import java.util.TimeZone;

/**
 * Says what Java makes of masks. Each line holds a task, a value, a mask, symbols and a rounding mode, parted by tabs.
 * Its answer is a line with `=` and the result, or `!` if Java refuses.
 */
public class Masks {
    public static void main(String[] arguments) {
        var out = new PrintStream(System.out, false, StandardCharsets.UTF_8);
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(line -> {
            String[] parts = line.split("\t", -1);
            Object result;
            try {
                result = parts[0].endsWith("time") ? time(parts[0], parts[1], parts[2]) : number(parts);
            } catch (IllegalArgumentException | ArithmeticException refused) {
                result = null;
            }
            out.println(result == null ? "!" : "=" + result);
        });
        out.flush();
    }

    static Object time(String task, String value, String mask) {
        var format = new SimpleDateFormat(mask, Locale.US);
        format.setTimeZone(TimeZone.getTimeZone("UTC"));
        format.setLenient(false);
        if (task.equals("write time")) {
            return format.format(new Date(Long.parseLong(value)));
        }
        Date read = format.parse(value, new ParsePosition(0));
        return read == null ? null : read.getTime();
    }

    static Object number(String[] parts) {
        String task = parts[0], value = parts[1], marks = parts[3];
        var symbols = new DecimalFormatSymbols(Locale.US);
        symbols.setDecimalSeparator(marks.charAt(0));
        symbols.setMonetaryDecimalSeparator(marks.charAt(0));
        symbols.setGroupingSeparator(marks.charAt(1));
        symbols.setMonetaryGroupingSeparator(marks.charAt(1));
        symbols.setCurrencySymbol(marks.substring(2));
        var format = new DecimalFormat(parts[2], symbols);
        format.setRoundingMode(RoundingMode.valueOf(parts[4].toUpperCase(Locale.ROOT)));
        if (task.startsWith("write")) {
            return switch (task) {
                case "write bigint" -> format.format(Long.parseLong(value));
                case "write double" -> format.format(Double.parseDouble(value));
                default -> format.format(new BigDecimal(value));
            };
        }
        format.setParseBigDecimal(task.equals("read exactly"));
        var position = new ParsePosition(0);
        Number read = format.parse(value, position);
        return position.getIndex() == value.length() ? read : null;
    }
}
