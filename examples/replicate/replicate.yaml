# Copies each table to a Delta table: only its changes if it has a column to follow, and otherwise all of it.
tasks:
  changes:
    for_each: {database: source, tables: "${tables}"}
    when: $cursor is not null
    parallel: 4
    run: {path: changes.yaml, params: {table: "${table}", name: "${name}", key: "${key}", cursor: "${cursor}"}}
  others:
    after: changes.ended
    for_each: {database: source, tables: "${tables}"}
    when: $cursor is null
    parallel: 4
    run: {path: whole.yaml, params: {table: "${table}", name: "${name}"}}
