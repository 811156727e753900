// The functions that stand for a script's operators. Whole numbers and decimals stay exact, or the step fails.
(host) => {
  if (!host.checksArithmetic) return;
  const SAFE = Number.MAX_SAFE_INTEGER;
  // A larger Number comes from no integer column, and is taken for a double.
  const WIDEST_INTEGER = 2 ** 64;
  const { abs } = Math;
  const { isInteger } = Number;
  const { exactResult } = host;
  const { Decimal } = globalThis;

  function refuse(step) {
    const help = "work with BigInt(...) or Decimal(...) here; Math.imul gives a product's low 32 bits";
    throw Object.assign(new RangeError(`${step} needs more digits than a Number has`), { help });
  }

  const isWhole = (number) => isInteger(number) && abs(number) <= WIDEST_INTEGER;
  const whole = (result) => (isWhole(result) && abs(result) > SAFE ? refuse(String(result)) : result);

  function settled(result, a, sign, b) {
    const isSmall = result <= SAFE && result >= -SAFE && a <= SAFE && a >= -SAFE && b <= SAFE && b >= -SAFE;
    if (isSmall && !exactResult) return result;
    if (!isSmall && isWhole(a) && isWhole(b) && b !== 0) refuse(`${a} ${sign} ${b}`);
    return exactResult ? (exactResult(result, a, sign, b) ?? refuse(`${a} ${sign} ${b}`)) : result;
  }

  // An object's `valueOf` must run only once. `-(-value)` is the Number or the BigInt that it stands for.
  const checked = (sign, operate) => (left, right) => {
    const a = typeof left === "number" ? left : -(-left);
    const b = typeof right === "number" ? right : -(-right);
    const result = operate(a, b);
    return typeof result === "number" ? settled(result, a, sign, b) : result;
  };

  function plus(left, right) {
    const result = left + right;
    if (typeof result !== "number") return result;
    if (typeof left === "number" && typeof right === "number") return settled(result, left, "+", right);
    const isPlain = (value) => Object(value) !== value || value instanceof Decimal;
    return isPlain(left) && isPlain(right) ? settled(result, +left, "+", +right) : whole(result);
  }

  // Most steps are on small numbers of at most four places. They take no further call, since calls cost the most.
  const UNITS = 1e4;
  const MAX_UNITS = 1e15;
  // To add this and take it away again rounds to a whole number.
  const ROUNDER = 1.5 * 2 ** 52;
  const quick = (sign, general) => (a, b) => {
    if (typeof a !== "number" || typeof b !== "number") return general(a, b);
    if (!exactResult) {
      const result = sign === "*" ? a * b : sign === "+" ? a + b : a - b;
      const isSmall = a <= SAFE && a >= -SAFE && b <= SAFE && b >= -SAFE && result <= SAFE && result >= -SAFE;
      return isSmall ? result : general(a, b);
    }
    const x = a * UNITS + ROUNDER - ROUNDER;
    const y = b * UNITS + ROUNDER - ROUNDER;
    const areShort = x < MAX_UNITS && x > -MAX_UNITS && y < MAX_UNITS && y > -MAX_UNITS && x / UNITS === a && y / UNITS === b;
    const isByFraction = sign === "*" && b % 1 !== 0;
    const units = sign === "*" ? x * (isByFraction ? y : b) : sign === "+" ? x + y : x - y;
    if (!(areShort && units < MAX_UNITS && units > -MAX_UNITS)) return general(a, b);
    return units / (isByFraction ? UNITS * UNITS : UNITS);
  };

  Math.pow = checked("**", Math.pow);
  Object.assign(globalThis, {
    $plus: quick("+", plus),
    $minus: quick("-", checked("-", (a, b) => a - b)),
    $times: quick("*", checked("*", (a, b) => a * b)),
    $over: checked("/", (a, b) => a / b),
    $remainder: checked("%", (a, b) => a % b),
    $power: checked("**", (a, b) => a ** b),
    $whole: whole,
    // `object[key] += value` is `$store($place(object, key), $plus, value)`.
    $place: (object, key) => ({ object, key, old: object[key] }),
    $store: ({ object, key, old }, operate, value) => (object[key] = operate(old, value)),
  });
};
