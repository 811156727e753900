// Numbers, sizes and times as text.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });
const SIZE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
/** @type {[string, number][]} */
const TIME_UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]];

/** @param {number} number */
export function whole(number) {
  return WHOLE.format(number);
}

/**
 * At most seven characters: exact below a million, and then like `12.3M`.
 * @param {number} number
 */
export function short(number) {
  return (number < 1e6 ? WHOLE : SHORT).format(number);
}

/**
 * `1 row` or `2 rows`.
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * In powers of 1,000, as the command line has it.
 * @param {number} bytes
 */
export function size(bytes) {
  const unit = SIZE_UNITS.findLastIndex((_, power) => power === 0 || bytes >= 0.9995 * 1000 ** power);
  return `${THREE_DIGITS.format(bytes / 1000 ** unit)} ${SIZE_UNITS[unit]}`;
}

/**
 * Such as `2 h 5 min`.
 * @param {number} seconds
 * @param {number} [units] How many units to give, from the largest that counts.
 */
export function duration(seconds, units = 2) {
  if (seconds < 10) return `${Number(Math.max(seconds, 0).toFixed(seconds < 1 ? 2 : 1))} s`;
  let rest = seconds;
  const parts = TIME_UNITS.filter(([, length]) => length <= seconds).slice(0, units).map(([name, length]) => {
    const count = Math.floor(rest / length);
    rest %= length;
    return count > 0 ? `${count} ${name}` : "";
  });
  return parts.join(" ").trim();
}

/**
 * `in 5 min` or `2 h ago`.
 * @param {number} seconds From now.
 */
export function relative(seconds) {
  const distance = Math.round(Math.abs(seconds));
  if (distance === 0) return "now";
  return seconds > 0 ? `in ${duration(distance, 1)}` : `${duration(distance, 1)} ago`;
}

/**
 * In the browser's zone, which it names.
 * @param {string} time
 */
export function moment(time) {
  return MOMENT.format(new Date(time));
}

/**
 * @param {string} start
 * @param {string} end
 */
export function span(start, end) {
  return MOMENT.formatRange(new Date(start), new Date(end));
}

/**
 * As a CSS length, which stays within 100%.
 * @param {number} part
 * @param {number} total
 */
export function share(part, total) {
  return `${total > 0 ? Math.min((100 * part) / total, 100).toFixed(2) : 0}%`;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} figure
 */
export function sum(items, figure) {
  return items.reduce((total, item) => total + figure(item), 0);
}
