params: {table: null, name: null, key: null, cursor: null}
steps:
  rows: {read: {database: source, table: "${table}", incremental: {column: "${cursor}"}}}
  saved: {write: {table: "${lake}/${name}", mode: upsert, key: ["${key}"], new_columns: add}}
