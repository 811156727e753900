# Each fruit is in one partition, so the aggregate needs no exchange of its own.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: hash, by: [fruit], partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
