// The exact value that a Number stands for, in a script that reads or gives decimals.
//
// A Number of up to 15 digits stands for that decimal. A result with more digits is a Number near it, for which the exact
// fraction is remembered until the next row. Any other Number is a double.
(host) => {
  if (!host.hasDecimals) return;
  const DIGITS = 15;
  const MAX_UNITS = 10 ** DIGITS;
  // A result past one of these is a double.
  const MAX_DENOMINATOR = 10n ** 200n;
  const MIN_NUMBER = 1e-200;
  const MAX_REMEMBERED = 100_000;
  // The powers of ten that a Number holds exactly.
  const POWERS = Array.from({ length: 23 }, (_, places) => Number(`1e${places}`));
  const { abs, round } = Math;
  const { isSafeInteger } = Number;
  // By its Number, each positive fraction as [numerator, denominator].
  const remembered = new Map();
  host.forgetFractions = () => remembered.size > 0 && remembered.clear();

  // The places of the decimal that a Number stands for, or -1 if that would need too many digits.
  function placesOf(number) {
    if (isSafeInteger(number)) return 0;
    for (let places = 1; places <= DIGITS; places++) {
      const units = round(number * POWERS[places]);
      if (!(abs(units) < MAX_UNITS)) break;
      if (units / POWERS[places] === number) return places;
    }
    return -1;
  }

  // Gives null for a double.
  function fractionOf(number) {
    const places = placesOf(number);
    if (places >= 0) return [BigInt(round(number * POWERS[places])), BigInt(POWERS[places])];
    const known = remembered.get(abs(number));
    if (known) return [number < 0 ? -known[0] : known[0], known[1]];
    if (!(abs(number) < 1)) return null;
    const [digits, exponent] = number.toExponential(DIGITS - 1).split("e");
    if (Number(`${digits}e${exponent}`) !== number) return null;
    return [BigInt(digits.replace(".", "")), 10n ** BigInt(DIGITS - 1 - exponent)];
  }

  // Gives null for a fraction that is too large to have a Number of its own.
  function numberOf([above, below]) {
    if (above === 0n) return 0;
    if (below < 0n) return numberOf([-above, -below]);
    if (above < 0n) {
      const size = numberOf([-above, below]);
      return size === null ? null : -size;
    }
    const shift = Math.max(0, 21 - String(above).length + String(below).length);
    let number = Number(`${(above * 10n ** BigInt(shift)) / below}e-${shift}`);
    if (number < MIN_NUMBER) return number;
    let step = 0;
    for (let taken; (taken = fractionOf(number)); number *= 1 + step) {
      const excess = above * taken[1] - taken[0] * below;
      if (excess === 0n) return number;
      if (number >= MAX_UNITS) return null;
      step ||= excess > 0n ? Number.EPSILON : -Number.EPSILON;
    }
    if (number >= MAX_UNITS) return null;
    if (below < MAX_DENOMINATOR && remembered.size < MAX_REMEMBERED) remembered.set(number, [above, below]);
    return number;
  }

  const ON_UNITS = { "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b, "%": (a, b) => a % b };
  const ON_FRACTIONS = {
    "+": ([a, b], [c, d]) => (b === d ? [a + c, b] : [a * d + c * b, b * d]),
    "-": ([a, b], [c, d]) => (b === d ? [a - c, b] : [a * d - c * b, b * d]),
    "*": ([a, b], [c, d]) => [a * c, b * d],
    "/": ([a, b], [c, d]) => [a * d, b * c],
    "%": ([a, b], [c, d]) => [(a * d) % (c * b), b * d],
    "**": ([a, b], [c]) => (c < 0n ? [b ** -c, a ** -c] : [a ** c, b ** c]),
  };
  const MAX_EXPONENT = 100;

  // The Number for the exact result of a step, or null if it can have none. JavaScript's own is `result`.
  host.exactResult = (result, a, sign, b) => {
    if (!Number.isFinite(result) || (sign === "**" && !(isSafeInteger(b) && abs(b) <= MAX_EXPONENT))) return result;
    const leftPlaces = placesOf(a);
    const rightPlaces = placesOf(b);
    if (leftPlaces >= 0 && rightPlaces >= 0 && ON_UNITS[sign]) {
      const isProduct = sign === "*";
      const finest = leftPlaces > rightPlaces ? leftPlaces : rightPlaces;
      const left = round(a * POWERS[isProduct ? leftPlaces : finest]);
      const right = round(b * POWERS[isProduct ? rightPlaces : finest]);
      const units = ON_UNITS[sign](left, right);
      const places = isProduct ? leftPlaces + rightPlaces : finest;
      if (places <= DIGITS && Math.max(abs(left), abs(right), abs(units)) < MAX_UNITS) return units / POWERS[places];
    }
    const left = fractionOf(a);
    const right = left && fractionOf(b);
    return right ? numberOf(ON_FRACTIONS[sign](left, right)) : result;
  };

  // A Number of up to 15 digits is on the same side of each whole and each half as its decimal, so it needs no care.
  const floorOf = (above, below) => (above - (((above % below) + below) % below)) / below;
  const ROUNDINGS = {
    floor: floorOf,
    ceil: (above, below) => -floorOf(-above, below),
    trunc: (above, below) => above / below,
    round: (above, below) => floorOf(2n * above + below, 2n * below),
  };
  for (const [name, rounded] of Object.entries(ROUNDINGS)) {
    const native = Math[name];
    Math[name] = (value) => {
      const number = +value;
      return remembered.has(abs(number)) ? Number(rounded(...fractionOf(number))) : native(number);
    };
  }
  const { toFixed } = Number.prototype;
  Object.defineProperty(Number.prototype, "toFixed", {
    value(places = 0) {
      const exact = Number.isInteger(places) && fractionOf(+this);
      return exact ? globalThis.Decimal(exact[0]).dividedBy(exact[1], places).toFixed(places) : toFixed.call(this, places);
    },
  });
};
