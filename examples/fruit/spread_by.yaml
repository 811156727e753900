# The stall picks the executor, and the fruit picks one of two copies there.
partition_schemas:
  two_each: {per_worker: 2}
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: mod, spread_by: [stall], by: [fruit], schema: two_each}
  per_stall:
    aggregate: {by: [stall, fruit], values: {quantity: sum(quantity)}}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
