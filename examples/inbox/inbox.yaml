# Loads the orders that partners drop into `in/`. It moves the files, so run it in a copy of this folder.
name: inbox
params:
  max_errors: 2
steps:
  orders:
    read:
      path: in/
      drift: union
      columns: {id: bigint, day: date, customer: text, quantity: int, price: "decimal(10,2)"}
      file_name: file
      incremental: {files: once}
      archive: out/archive/
      on_error: reject
      max_errors: ${max_errors}
  saved:
    write: {table: out/orders, new_columns: add}
  rejects:
    from: orders.rejected
    write: {path: "out/rejects/${run_id}.csv", keep_on_failure: true}

  # Each customer gets a workbook that confirms the orders of this run.
  lines:
    from: orders
    write: {path: "out/confirmations/${run_id}/${customer}.xlsx", file_per: [customer], sheet: Orders}
  sums:
    from: orders
    aggregate: {by: [customer], values: {orders: count(*), amount: sum(quantity * price)}}
  summary:
    write: {path: "out/confirmations/${run_id}/${customer}.xlsx", file_per: [customer], sheet: Summary}
tests:
  sums_each_customers_orders:
    given:
      orders:
        columns: {customer: text, quantity: int, price: "decimal(10,2)"}
        values: [[mill, 2, 1.25], [north, 1, 9.00], [mill, 1, 0.50]]
    expect:
      sums: {columns: {customer: text, orders: int, amount: "decimal(10,2)"}, values: [[mill, 2, 3], [north, 1, 9]]}
