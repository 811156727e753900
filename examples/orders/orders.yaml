steps:
  orders:
    read:
      path: orders.csv
      columns: {price: "decimal(8,2)"}
  valid:
    check: {rules: {positive: quantity > 0}, on_fail: reject}
  totals:
    aggregate: {by: [customer], values: {orders: count(*), amount: sum(quantity * price)}}
  ranked:
    sort: [amount desc]
  show:
    write: "-"
  refused:
    from: valid.rejected
    write: out/refused.csv
