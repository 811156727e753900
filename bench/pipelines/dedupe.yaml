# The first line of each of about 800,000 pairs of a part and a supplier, at scale factor 1.
params:
  data: data
  out: out
steps:
  lineitem:
    read: ${data}/lineitem.parquet
  firsts:
    distinct:
      by: [l_partkey, l_suppkey]
  firsts_out:
    write:
      path: ${out}/firsts.parquet
      compression: snappy
