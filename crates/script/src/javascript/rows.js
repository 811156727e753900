// `row`, `emit` and `params`, and the rows that one call of a script gives.
(host) => {
  const MAX_ROWS = 1_000_000;
  const { columns, copyOf, forgetFractions, isRecord, show } = host;
  const positions = { __proto__: null };
  columns.forEach((name, at) => (positions[name] = at));

  // JSON.stringify asks every object for `toJSON`.
  const isInherited = (name) => typeof name === "symbol" || name === "toJSON" || name in Object.prototype;

  const errorWithHelp = ([message, help]) => Object.assign(new TypeError(message), { help });

  function refuseColumn(name, isAssigned) {
    if (name in positions) throw errorWithHelp([`\`${name}\` was deleted`, "set it to null, or use a `drop` step"]);
    throw errorWithHelp(host.unknownColumn(String(name).toWellFormed(), isAssigned));
  }

  // A row has its columns as its own properties, so only other names get this far.
  host.rowPrototype = new Proxy(Object.freeze({}), {
    get: (empty, name, row) => (isInherited(name) ? Reflect.get(empty, name, row) : refuseColumn(name, false)),
    set: (empty, name) => refuseColumn(name, true),
  });

  host.parameters = { __proto__: null };
  globalThis.params = new Proxy(Object.freeze({}), {
    get(empty, name) {
      if (name in host.parameters) return copyOf(host.parameters[name]);
      if (isInherited(name)) return empty[name];
      throw errorWithHelp(host.unknownParameter(name.toWellFormed()));
    },
    has: (empty, name) => name in host.parameters,
    set() {
      throw new TypeError("a script cannot change a parameter");
    },
  });

  // The row of the current call, and the rows that the call has given.
  let current = null;
  let given = null;

  // Notes a row as the list of its columns' values.
  function give(row) {
    if (!isRecord(row)) throw new TypeError(`a row must be an object, and this is ${show(row)}`);
    const values = [];
    for (let at = 0; at < columns.length; at++) values[at] = current[columns[at]];
    if (row !== current) {
      for (const name in row) values[positions[name] ?? refuseColumn(name, true)] = row[name];
    }
    given ??= [];
    if (given.push(values) > MAX_ROWS) throw new RangeError(`one row may give ${MAX_ROWS} rows at most`);
    return values;
  }

  globalThis.emit = (row = current) => {
    if (current === null) throw new TypeError("`setup` cannot emit rows");
    const values = give(row);
    for (let at = 0; at < values.length; at++) {
      if (typeof values[at] === "object") values[at] = copyOf(values[at]);
    }
  };

  // Gives `row` itself, a list of other rows, or null. `keepsRow` says what no verdict means.
  host.rowsOf = (script, row, keepsRow) => {
    current = row;
    given = null;
    forgetFractions?.();
    const result = script(row);
    if (result === undefined || result === null || result === false) {
      return given ?? (result === undefined && keepsRow ? row : null);
    }
    if (given === null && (result === true || result === row)) return row;
    if (Array.isArray(result)) for (const item of result) give(item);
    else give(result === true ? row : result);
    return given;
  };
};
