# Every partition has every row, and the aggregate still counts each row once.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: mirror, partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
