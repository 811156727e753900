# Ordered ranges of the fruit's name. The aggregate reuses the placement.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: range, by: [fruit], partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
