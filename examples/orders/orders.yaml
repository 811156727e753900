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
tests:
  sets_a_refund_aside:
    given:
      orders:
        columns: {customer: text, quantity: int, price: "decimal(8,2)"}
        values: [[mill, 2, 1.50], [mill, -1, 1.50], [north, 1, 9.00]]
    expect:
      ranked: {columns: {customer: text, orders: int, amount: "decimal(8,2)"}, values: [[north, 1, 9], [mill, 1, 3]]}
