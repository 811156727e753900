// `Decimal`, for exact arithmetic with any number of digits.
(host) => {
  const NUMBER_DIGITS = 15;
  const NUMBER_LIMIT = 10 ** NUMBER_DIGITS;
  // In a script with no decimal column, what follows these digits can be the error of binary arithmetic,
  // if it is this small and starts with zeros or nines.
  const SURE_DIGITS = 12;
  const MAX_ERROR = 1e-7;
  const MAX_PLACES = 1000;
  const { round, abs } = Math;
  const SPELLING = /^([-+]?)(\d*)(?:\.(\d*))?(?:e([-+]?\d{1,3}))?$/i;
  const POWERS = Array.from({ length: 40 }, (_, places) => 10n ** BigInt(places));
  const power = (places) => POWERS[places] ?? 10n ** BigInt(places);
  const magnitude = (integer) => (integer < 0n ? -integer : integer);

  // Whether a quotient that is not whole moves away from zero. `half` compares its remainder with a half.
  const ROUNDINGS = {
    __proto__: null,
    half_up: (half) => half >= 0,
    half_even: (half, isOdd) => half > 0 || (half === 0 && isOdd),
    up: () => true,
    down: () => false,
    ceiling: (half, isOdd, isNegative) => !isNegative,
    floor: (half, isOdd, isNegative) => isNegative,
  };

  function divide(dividend, divisor, rounding) {
    const movesAway = ROUNDINGS[rounding];
    if (!movesAway) {
      throw new RangeError(`unknown rounding \`${rounding}\`; expected one of: ${Object.keys(ROUNDINGS).join(", ")}`);
    }
    if (divisor === 0n) throw new RangeError("division by zero");
    const quotient = dividend / divisor;
    const remainder = magnitude(dividend % divisor);
    const isNegative = dividend < 0n !== divisor < 0n;
    const half = Math.sign(Number(2n * remainder - magnitude(divisor)));
    if (remainder === 0n || !movesAway(half, quotient % 2n !== 0n, isNegative)) return quotient;
    return isNegative ? quotient - 1n : quotient + 1n;
  }

  function checkedPlaces(places) {
    if (Number.isInteger(places) && places >= 0 && places <= MAX_PLACES) return places;
    throw new RangeError(`give the number of decimal places, from 0 to ${MAX_PLACES}, as in dividedBy(3, 2)`);
  }

  // A count of units, each 10 to the power of minus `scale`. It never changes.
  class Exact {
    #units;
    #scale;

    constructor(units, scale) {
      this.#units = units;
      this.#scale = scale;
    }

    #at(scale) {
      return scale === this.#scale ? this.#units : this.#units * power(scale - this.#scale);
    }

    #trimmed() {
      let units = this.#units;
      let scale = this.#scale;
      for (; scale > 0 && units % 10n === 0n; scale--) units /= 10n;
      return new Exact(units, scale);
    }

    #spelt() {
      const digits = String(magnitude(this.#units)).padStart(this.#scale + 1, "0");
      const point = digits.length - this.#scale;
      return (this.#units < 0n ? "-" : "") + digits.slice(0, point) + (this.#scale ? "." : "") + digits.slice(point);
    }

    plus(value) {
      const other = Decimal(value);
      const scale = Math.max(this.#scale, other.#scale);
      return new Exact(this.#at(scale) + other.#at(scale), scale);
    }

    minus(value) {
      return this.plus(Decimal(value).negated());
    }

    times(value) {
      const other = Decimal(value);
      return new Exact(this.#units * other.#units, this.#scale + other.#scale);
    }

    dividedBy(value, places, rounding = "half_up") {
      const other = Decimal(value);
      const dividend = this.#units * power(checkedPlaces(places) + other.#scale);
      return new Exact(divide(dividend, other.#units * power(this.#scale), rounding), places);
    }

    round(places = 0, rounding = "half_up") {
      const dropped = Math.max(this.#scale - checkedPlaces(places), 0);
      return new Exact(divide(this.#at(places + dropped), power(dropped), rounding), places);
    }

    negated() {
      return new Exact(-this.#units, this.#scale);
    }

    abs() {
      return new Exact(magnitude(this.#units), this.#scale);
    }

    compare(value) {
      return Math.sign(Number(this.minus(value).#units));
    }

    equals(value) {
      return this.compare(value) === 0;
    }

    toFixed(places = 0) {
      return this.round(places).#spelt();
    }

    toString() {
      return this.#trimmed().#spelt();
    }

    toJSON() {
      return this.toString();
    }

    toNumber() {
      return Number(this.#spelt());
    }

    static fitsNumber(decimal) {
      return magnitude(decimal.#trimmed().#units) < NUMBER_LIMIT;
    }

    valueOf() {
      if (Exact.fitsNumber(this)) return this.toNumber();
      throw new RangeError(`${this} has too many digits for a Number; use its methods, such as plus and compare`);
    }

    get [Symbol.toStringTag]() {
      return "Decimal";
    }
  }

  function parse(text) {
    const [, sign, whole = "", places = "", exponent = 0] = SPELLING.exec(text) ?? [];
    if (whole + places === "") throw new RangeError(`"${text}" is no decimal`);
    const units = BigInt(sign + whole + places);
    const scale = places.length - Number(exponent);
    return scale < 0 ? new Exact(units * power(-scale), 0) : new Exact(units, scale);
  }

  function ofFraction(number) {
    for (let scale = 1, factor = 10; scale <= NUMBER_DIGITS; scale++, factor *= 10) {
      const units = round(number * factor);
      if (units / factor === number && abs(units) < NUMBER_LIMIT) return new Exact(BigInt(units), scale);
    }
    const digits = number.toPrecision(NUMBER_DIGITS);
    const error = abs(digits - number);
    const isNoise = !host.hasDecimals && error < MAX_ERROR && +digits === +number.toPrecision(SURE_DIGITS);
    if (error === 0 || isNoise) return parse(digits);
    const help = "start from exact values, as in Decimal(a).plus(b), or take the digits as they are with Decimal(String(n))";
    throw Object.assign(new RangeError(`${number} needs more than ${NUMBER_DIGITS} digits, so it may be rounded`), { help });
  }

  function Decimal(value) {
    if (value instanceof Exact) return value;
    if (typeof value === "bigint" || Number.isSafeInteger(value)) return new Exact(BigInt(value), 0);
    if (typeof value === "string") return parse(value.trim());
    if (typeof value === "number" && abs(value) < NUMBER_LIMIT) return ofFraction(value);
    throw new RangeError(`${host.show(value)} is no exact decimal`);
  }
  Decimal.prototype = Exact.prototype;
  globalThis.Decimal = Decimal;

  host.makeDecimal = (units, scale) => {
    const decimal = new Exact(BigInt(units), scale);
    return Exact.fitsNumber(decimal) ? decimal.toNumber() : decimal;
  };
  host.digitsOf = (value) =>
    typeof value === "string" || typeof value === "bigint" || value instanceof Exact ? String(value) : null;
};
