partition_schemas:
  halves: {names: [a-m, n-z]}
steps:
  fruit:
    rows: {columns: {name: text}, values: [[apple], [pear], [fig], [Quince]]}
  spread:
    partition: {method: custom, name: initial, by: [name], schema: halves, column: half}
  out:
    write: "-"
