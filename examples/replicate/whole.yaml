params: {table: null, name: null}
steps:
  rows: {read: {database: source, table: "${table}"}}
  saved: {write: {table: "${lake}/${name}", mode: overwrite, new_columns: add}}
