# Kettle's remainder of division. The aggregate reuses the placement.
partition_schemas:
  three: {names: [P1, P2, P3]}
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: mod, by: [fruit], schema: three}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
