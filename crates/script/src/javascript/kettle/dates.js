// Kettle's functions on dates, in UTC and with the weeks of the United States.
(host) => {
  const { defineFunction: define, orFail, JavaDate } = host;
  const DAY = 86_400_000;
  const DEFAULT_MASK = "M/d/yy h:mm a";
  const LENGTHS = { __proto__: null, w: 7 * DAY, d: DAY, hh: 3_600_000, mi: 60_000, ss: 1000, ms: 1 };

  function dateOf(value) {
    if (!(value instanceof Date)) throw new TypeError(`${value} is no date`);
    return new JavaDate(value.getTime());
  }
  const isWorkingDay = (date) => date.getDay() % 6 !== 0;
  const dayOfYear = (date) => Math.floor((date - Date.UTC(date.getFullYear(), 0)) / DAY) + 1;

  function checkedMask(mask, language, zone) {
    if (String(language).toLowerCase() !== "en" && /MMM|E/.test(mask)) {
      throw new RangeError(`months and days in the language \`${language}\` are not supported`);
    }
    if (!["UTC", "GMT"].includes(String(zone))) throw new RangeError(`the time zone \`${zone}\` is not supported`);
    return String(mask);
  }
  define("str2date", (text, mask = DEFAULT_MASK, language = "en", zone = "UTC") => {
    const time = host.parseTime(String(text), checkedMask(mask, language, zone));
    return new JavaDate(orFail(time, `"${text}" is no date by the mask \`${mask}\``));
  });
  define("date2str", (date, mask = DEFAULT_MASK, language = "en", zone = "UTC") =>
    orFail(host.formatTime(dateOf(date).getTime(), checkedMask(mask, language, zone)), "the date is invalid"),
  );

  // A day that the month lacks becomes its last.
  function addMonths(date, months) {
    const day = date.getDate();
    date.setMonth(date.getMonth() + months, 1);
    date.setDate(Math.min(day, new Date(date.getFullYear(), date.getMonth() + 1, 0).getDate()));
    return date;
  }

  function addWorkingDays(date, days) {
    for (let left = days; left > 0; left -= isWorkingDay(date)) date.setTime(date.getTime() + DAY);
    return date;
  }

  define("dateAdd", (value, unitName, amount) => {
    const [date, unit, count] = [dateOf(value), String(unitName).toLowerCase(), Math.trunc(amount)];
    if (unit === "y" || unit === "m") return addMonths(date, unit === "y" ? count * 12 : count);
    if (unit === "wd") return addWorkingDays(date, count);
    return new JavaDate(date.getTime() + count * (LENGTHS[unit] ?? 0));
  });

  function workingDaysBetween(start, end) {
    const direction = Math.sign(start - end);
    let days = 0;
    for (; direction !== 0 && Math.sign(start - end) === direction; end.setTime(end.getTime() + direction * DAY)) {
      days += isWorkingDay(end);
    }
    return days;
  }

  define(
    "dateDiff",
    (from, to, unitName) => {
      const [start, end, unit] = [dateOf(from), dateOf(to), String(unitName).toLowerCase()];
      const years = end.getFullYear() - start.getFullYear();
      if (unit === "y") return years;
      if (unit === "m") return years * 12 + end.getMonth() - start.getMonth();
      if (unit === "wd") return workingDaysBetween(start, end);
      return Math.trunc((end - start) / (LENGTHS[unit] ?? DAY)) + 0;
    },
    { onNull: NaN },
  );

  const PARTS = {
    year: (date) => date.getFullYear(),
    month: (date) => date.getMonth(),
    quarter: (date) => Math.floor(date.getMonth() / 3) + 1,
    week: (date) => Number(host.formatTime(date.getTime(), "w")),
  };
  for (const [name, part] of Object.entries(PARTS)) define(name, (date) => part(dateOf(date)), { onNull: NaN });

  define(
    "getDayNumber",
    (value, period) => {
      const date = dateOf(value);
      const numbers = { m: date.getDate(), w: date.getDay() + 1, wm: Math.ceil(date.getDate() / 7) };
      return numbers[String(period).toLowerCase()] ?? dayOfYear(date);
    },
    { onNull: NaN, checked: 1 },
  );

  define("truncDate", (value, level) => {
    const date = dateOf(value);
    const parts = [date.getFullYear(), date.getMonth(), date.getDate(), date.getHours(), date.getMinutes(), date.getSeconds()];
    if (!(level >= 0 && level <= 5)) throw new RangeError("truncDate takes a level from 0 to 5");
    return new JavaDate(Date.UTC(...parts.slice(0, parts.length - Math.trunc(level))));
  });
  define("isDate", (value) => value instanceof Date);
  define("isWorkingDay", (date) => isWorkingDay(dateOf(date)));
  define("getNextWorkingDay", (date) => addWorkingDays(dateOf(date), 1));
};
