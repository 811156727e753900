# A table of PostgreSQL into a file.
params:
  url: {required: true}
  file: lineitem.parquet
steps:
  lineitem:
    read:
      database: ${url}
      table: lineitem
  dump:
    write: ${file}
