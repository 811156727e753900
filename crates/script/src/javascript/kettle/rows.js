// Gives a script for Kettle its row as variables, and makes columns of its variables.
(host) => {
  const { Decimal } = globalThis;
  const { inputs, outputs, columns, hasValueObjects, JavaDate, Value } = host;
  const STATUSES = { CONTINUE: 0, SKIP: 1, ABORT: -1, ERROR: -2 };
  for (const [name, status] of Object.entries(STATUSES)) {
    globalThis[`${name}_TRANSFORMATION`] = globalThis[`${name}_PIPELINE`] = status;
  }

  // Kettle hands over a text, a number or a boolean as an object, so two columns are never `==`.
  function variableOf(value) {
    const plain = value instanceof Date ? new JavaDate(value) : value instanceof Decimal ? value.toNumber() : value;
    if (hasValueObjects) return new Value(plain);
    return plain === null || typeof plain === "bigint" ? plain : Object(plain);
  }

  function integerOf(value) {
    if (typeof value === "number") return Number.isNaN(value) ? 0 : Math.trunc(value) + 0;
    if (!/^[-+]?\d+$/.test(value)) throw new RangeError(`"${value}" is no Integer`);
    return BigInt(value);
  }

  const CONVERSIONS = {
    String,
    Integer: integerOf,
    Number: (value) => (typeof value === "bigint" ? Number(value) : value),
    BigNumber: (value) => Decimal(String(value)).round(12, "half_even"),
    Date: (value) => (value instanceof Date ? value : new Date(Math.round(value))),
    Other: (value) => value,
  };
  const isBoxed = (value) => value instanceof String || value instanceof Number || value instanceof Boolean;
  const plainOf = (value) => (value instanceof Value ? value.content : isBoxed(value) ? value.valueOf() : value) ?? null;
  const types = Object.fromEntries(outputs);

  function columnOf(name, variable) {
    const value = plainOf(variable);
    return value === null ? null : CONVERSIONS[types[name] ?? "Other"](value);
  }

  const describe = (names) => ({
    size: () => names.length,
    getFieldNames: () => [...names],
    indexOfValue: (name) => names.findIndex((known) => known.toLowerCase() === String(name).toLowerCase()),
    getValueMeta: (at) => ({ getName: () => names[at] }),
  });

  let values = [];
  let variables = [];
  const { emit } = globalThis;
  Object.assign(globalThis, {
    rowMeta: describe(inputs),
    getInputRowMeta: () => describe(inputs),
    getOutputRowMeta: () => describe(columns),
    createRowCopy: (size) => Array.from({ length: size }, (_, at) => values[at] ?? null),
    putRow: (row) => emit(Object.fromEntries(columns.map((name, at) => [name, columnOf(name, row[at])]))),
  });

  function verdict() {
    const status = Number(globalThis.trans_Status ?? globalThis.pipeline_Status ?? STATUSES.CONTINUE);
    if (status === STATUSES.ERROR) throw new Error("the script has set its status to ERROR");
    if (status === STATUSES.ABORT) throw new Error("the script has set its status to ABORT, which would cut the rows short");
    return status !== STATUSES.SKIP;
  }

  globalThis.$kettle = {
    begin(row) {
      values = inputs.map((name) => row[name]);
      variables = values.map(variableOf);
      globalThis.row = values;
      for (let at = 0; at < inputs.length; at++) globalThis[inputs[at]] = variables[at];
    },
    end(row, results) {
      if (!verdict()) return null;
      if (hasValueObjects) inputs.forEach((name, at) => (row[name] = variables[at].content));
      for (let at = 0; at < outputs.length; at++) row[outputs[at][0]] = columnOf(outputs[at][0], results[at]);
      return true;
    },
  };
};
