# One partition on each of a cluster's executors, however many there are.
partition_schemas:
  workers: {per_worker: 1}
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: mod, by: [fruit], schema: workers}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
