// Kettle's functions on texts and numbers, and those that fit nowhere else.
(host) => {
  const { defineFunction: define, orFail } = host;
  const DEFAULT_MASK = "#,##0.###";
  // By language, the decimal mark and the grouping mark.
  const SYMBOLS = { __proto__: null, en: ".,", ja: ".,", zh: ".,", de: ",.", es: ",.", it: ",.", nl: ",.", pt: ",." };
  const symbolsOf = (language) =>
    orFail(SYMBOLS[String(language).toLowerCase()], `numbers in the language \`${language}\` are not supported`);
  const unboxed = (value) => (value instanceof String || value instanceof Number ? value.valueOf() : value);
  const fromJava = (groups) => groups.map((group) => group ?? null);

  define("upper", (text) => String(text).toUpperCase());
  define("lower", (text) => String(text).toLowerCase());
  define("trim", (text) => String(text).replace(/^[ \t\r\n]+|[ \t\r\n]+$/g, ""));
  define("ltrim", (text) => String(text).replace(/^[ \t\r\n\f\v]+/, ""));
  define("rtrim", (text) => String(text).replace(/[ \t\r\n\f\v]+$/, ""));
  define("removeCRLF", (text) => String(text).replace(/[\r\n]/g, ""));
  define("initCap", (text) => String(text).toLowerCase().replace(/(^|\s)\S/g, (start) => start.toUpperCase()), { checked: 0 });
  define("getDigitsOnly", (text) => String(text).replace(/\P{Nd}/gu, ""), { checked: 0 });
  define("removeDigits", (text) => String(text).replace(/\p{Nd}/gu, ""), { checked: 0 });
  define("escapeSQL", (text) => String(text).replaceAll("'", "''"), { checked: 0 });
  define("protectXMLCDATA", (text) => `<![CDATA[${text}]]>`, { checked: 0 });
  Object.assign(globalThis, { escapeSql: globalThis.escapeSQL, protectXmlCdata: globalThis.protectXMLCDATA });
  define("indexOf", (text, part, from = 0) => String(text).indexOf(part, Math.round(from)), { onNull: -1 });
  define("getOcuranceString", (text, part) => String(text).split(String(part)).length - 1, { onNull: 0 });

  define(
    "substr",
    (value, from, length = Infinity) => {
      const text = String(value);
      const start = Math.round(from);
      if (start < 0 || start > text.length) throw new RangeError(`substr cannot start at ${start} of "${text}"`);
      return text.substring(start, start + Math.max(Math.round(length), 0));
    },
    { checked: 1 },
  );

  function filler(text, piece, size) {
    const missing = Math.trunc(size) - String(text).length;
    return missing > 0 ? String(piece).repeat(Math.ceil(missing / String(piece).length)) : "";
  }
  define("lpad", (text, piece, size) => filler(text, piece, size) + text);
  define("rpad", (text, piece, size) => text + filler(text, piece, size));
  define("fillString", (character, count) => {
    if (String(character).length !== 1) throw new RangeError("fillString takes one character");
    return String(character).repeat(count);
  });

  define("replace", (value, firstPattern, ...rest) => {
    const pairs = [firstPattern, ...rest].map(String);
    if (pairs.length % 2 !== 0) throw new TypeError("replace takes a replacement for each pattern");
    let text = String(value);
    for (let at = 0; at < pairs.length; at += 2) text = host.replaceAll(text, pairs[at], pairs[at + 1]);
    return text;
  });
  define("str2RegExp", (text, pattern) => {
    const groups = host.groupsOf(String(text), String(pattern));
    return groups?.length ? fromJava(groups) : null;
  });
  define("isRegExp", (text, first, ...rest) => {
    const position = [first, ...rest].findIndex((pattern) => host.groupsOf(String(text), String(pattern)));
    return position < 0 ? -1 : position + 1;
  });

  // As Java's `equals`, it tells a column's value from an equal constant.
  define("decode", (value, first, ...rest) => {
    const cases = [first, ...rest];
    for (let at = 0; at + 1 < cases.length; at += 2) if (cases[at] === value) return cases[at + 1];
    return cases.length % 2 === 1 ? cases.at(-1) : value;
  });

  define("isNum", (value) => !Number.isNaN(Number(value)));
  define("isMailValid", (text) => String(text).includes("@") && String(text).includes("."), { onNull: false });
  globalThis.isEmpty = (value) => value === null || String(orFail(value, "isEmpty got undefined")) === "";
  define("LuhnCheck", (text) => {
    const digits = [...String(text)].reverse().map((digit, at) => Number(digit) * (1 + (at % 2)));
    return digits.reduce((sum, digit) => sum + (digit > 9 ? digit - 9 : digit), 0) % 10 === 0;
  }, { onNull: false });
  globalThis.luhnCheck = globalThis.LuhnCheck;

  for (const name of ["abs", "ceil", "floor"]) define(name, (number) => Math[name](number), { onNull: NaN });
  define("num2str", (value, mask = DEFAULT_MASK, language = "en") => {
    const text = Number.isNaN(+value) ? undefined : host.formatNumber(+value, String(mask), symbolsOf(language));
    return orFail(text, `num2str cannot write ${value}`);
  });
  define(
    "str2num",
    (text, mask = DEFAULT_MASK, language = "en") =>
      orFail(host.parseNumber(String(text).trimStart(), String(mask), symbolsOf(language)), `"${text}" is no number`),
    { onNull: NaN },
  );

  // The importer gives a variable the name that a parameter can have.
  globalThis.getVariable = (name, fallback) => {
    const plain = String(name).replace(/\W/g, "_");
    return host.parameters[plain] ?? host.parameters[`v_${plain}`] ?? String(unboxed(fallback));
  };
  globalThis.getEnvironmentVar = (name) => globalThis.getVariable(name, "");
  // A script has no window and no log.
  for (const name of ["Alert", "alert", "writeToLog", "print", "println"]) globalThis[name] = () => "";
};
