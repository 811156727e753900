# JSON Lines to Parquet.
params:
  data: data
  out: out
steps:
  orders:
    read:
      path: ${data}/orders.jsonl
      columns:
        o_orderkey: bigint
        o_custkey: bigint
        o_totalprice: double
        o_orderdate: date
        o_shippriority: int
  orders_out:
    write:
      path: ${out}/orders.parquet
      compression: snappy
