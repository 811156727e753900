# Even partitions with every fruit in each, so the aggregate combines their sums.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: round_robin, partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
