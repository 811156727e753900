# Keeps a Delta table in step with a PostgreSQL table whose rows change.
name: nightly-orders
params:
  lake: out # a folder, or an s3:// URL
steps:
  orders:
    read:
      database: ${env.DATABASE_URL}
      table: orders
      # A transaction may commit up to an hour after the time that it has stamped on its rows.
      incremental: {column: updated_at, lookback: 1h}
  valid:
    check: {rules: {total_is_not_negative: total >= 0}}
  saved:
    write:
      table: ${lake}/orders
      mode: upsert
      key: [id]
      time: {column: placed_at, chunk: month}
tests:
  lets_a_free_order_through:
    given:
      orders: {columns: {id: bigint, total: "decimal(10,2)"}, values: [[1, 0], [2, 8.25]]}
    expect:
      valid: {columns: {id: bigint, total: "decimal(10,2)"}, values: [[1, 0], [2, 8.25]]}
