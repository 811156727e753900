# An expression picks the partition.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: custom, expression: id % 3, partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
