# Three copies of the aggregate. The planner sends each fruit to one of them.
steps:
  sales:
    read: fruit.csv
  totals:
    aggregate: {by: [fruit], values: {quantity: sum(quantity)}}
    copies: 3
  by_name:
    sort: [fruit]
  out:
    write: "-"
tests:
  gives_the_same_totals:
    expect: {by_name: totals.csv}
