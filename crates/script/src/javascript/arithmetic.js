// The functions that stand for a script's operators. Whole numbers and decimals stay exact, or the step fails.
(host) => {
  const SAFE = Number.MAX_SAFE_INTEGER;
  // A larger Number comes from no integer column, and is taken for a double.
  const WIDEST_INTEGER = 2 ** 64;
  const DIGITS = 15;
  const MAX_UNITS = 10 ** DIGITS;
  // The powers of ten that a Number holds exactly.
  const POWERS = Array.from({ length: 23 }, (_, places) => Number(`1e${places}`));
  const { abs, max, min, round } = Math;
  const { isInteger } = Number;
  const { readsDecimals, keptPlaces } = host;

  function refuse(step) {
    const help = "work with BigInt(...) or Decimal(...) here; Math.imul gives a product's low 32 bits";
    throw Object.assign(new RangeError(`${step} needs more digits than a Number has`), { help });
  }

  // The places of the decimal that a Number stands for, or -1 if that would need too many digits.
  function placesOf(number) {
    for (let places = 0; places <= DIGITS; places++) {
      const units = round(number * POWERS[places]);
      if (!(abs(units) < MAX_UNITS)) break;
      if (units / POWERS[places] === number) return places;
    }
    return -1;
  }

  const ON_UNITS = { "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b, "%": (a, b) => a % b };

  // The Number that is nearest to the exact result, where both operands stand for decimals.
  function decimalResult(result, a, sign, b) {
    const [leftPlaces, rightPlaces] = [placesOf(a), placesOf(b)];
    if (leftPlaces < 0 || rightPlaces < 0 || sign === "**") return result;
    const finest = max(leftPlaces, rightPlaces);
    const isProduct = sign === "*";
    const left = round(a * POWERS[isProduct ? leftPlaces : finest]);
    const right = round(b * POWERS[isProduct ? rightPlaces : finest]);
    const units = ON_UNITS[sign](left, right);
    const power = POWERS[isProduct ? leftPlaces + rightPlaces : finest];
    if (power && max(abs(left), abs(right), abs(units)) <= SAFE) return units / power;
    const size = sign === "%" ? abs(a) : abs(result);
    if (size * POWERS[min(finest, keptPlaces)] > SAFE) refuse(`${a} ${sign} ${b}`);
    return result;
  }

  const isWhole = (number) => isInteger(number) && abs(number) <= WIDEST_INTEGER;

  function settled(result, left, sign, right) {
    if (typeof result !== "number") return result;
    const a = +left;
    const b = +right;
    const isSmall = result <= SAFE && result >= -SAFE && a <= SAFE && a >= -SAFE && b <= SAFE && b >= -SAFE;
    if (isSmall && !readsDecimals) return result;
    if (!isWhole(a) || !isWhole(b)) return readsDecimals ? decimalResult(result, a, sign, b) : result;
    return isSmall || Number.isNaN(result) ? result : refuse(`${a} ${sign} ${b}`);
  }

  Object.assign(globalThis, {
    $plus: (a, b) => settled(a + b, a, "+", b),
    $minus: (a, b) => settled(a - b, a, "-", b),
    $times: (a, b) => settled(a * b, a, "*", b),
    $remainder: (a, b) => settled(a % b, a, "%", b),
    $power: (a, b) => settled(a ** b, a, "**", b),
    $whole: (result) => (isWhole(result) && abs(result) > SAFE ? refuse(String(result)) : result),
  });
};
