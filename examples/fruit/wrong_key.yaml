# Placed by stall and summed by fruit. The sums are still right; `anabranch explain` says why the rows move again.
steps:
  sales:
    read: fruit.csv
  spread:
    partition: {method: mod, by: [stall], partitions: 3}
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
