# One CSV source feeding sixteen sinks, each with a sixteenth of the rows.
params:
  data: data
  out: out
steps:
  lineitem:
    read:
      path: ${data}/lineitem.csv
      columns:
        l_orderkey: bigint
        l_partkey: bigint
        l_suppkey: bigint
        l_linenumber: int
        l_quantity: decimal(15,2)
        l_extendedprice: decimal(15,2)
        l_discount: decimal(15,2)
        l_tax: decimal(15,2)
        l_shipdate: date
        l_commitdate: date
        l_receiptdate: date
  lines:
    select: [l_orderkey, l_suppkey, l_quantity, l_extendedprice, l_shipdate, l_shipmode]
  part_0: {from: lines, filter: l_suppkey % 16 = 0}
  part_0_out: {write: {path: "${out}/part_0.parquet", compression: snappy}}
  part_1: {from: lines, filter: l_suppkey % 16 = 1}
  part_1_out: {write: {path: "${out}/part_1.parquet", compression: snappy}}
  part_2: {from: lines, filter: l_suppkey % 16 = 2}
  part_2_out: {write: {path: "${out}/part_2.parquet", compression: snappy}}
  part_3: {from: lines, filter: l_suppkey % 16 = 3}
  part_3_out: {write: {path: "${out}/part_3.parquet", compression: snappy}}
  part_4: {from: lines, filter: l_suppkey % 16 = 4}
  part_4_out: {write: {path: "${out}/part_4.parquet", compression: snappy}}
  part_5: {from: lines, filter: l_suppkey % 16 = 5}
  part_5_out: {write: {path: "${out}/part_5.parquet", compression: snappy}}
  part_6: {from: lines, filter: l_suppkey % 16 = 6}
  part_6_out: {write: {path: "${out}/part_6.parquet", compression: snappy}}
  part_7: {from: lines, filter: l_suppkey % 16 = 7}
  part_7_out: {write: {path: "${out}/part_7.parquet", compression: snappy}}
  part_8: {from: lines, filter: l_suppkey % 16 = 8}
  part_8_out: {write: {path: "${out}/part_8.parquet", compression: snappy}}
  part_9: {from: lines, filter: l_suppkey % 16 = 9}
  part_9_out: {write: {path: "${out}/part_9.parquet", compression: snappy}}
  part_10: {from: lines, filter: l_suppkey % 16 = 10}
  part_10_out: {write: {path: "${out}/part_10.parquet", compression: snappy}}
  part_11: {from: lines, filter: l_suppkey % 16 = 11}
  part_11_out: {write: {path: "${out}/part_11.parquet", compression: snappy}}
  part_12: {from: lines, filter: l_suppkey % 16 = 12}
  part_12_out: {write: {path: "${out}/part_12.parquet", compression: snappy}}
  part_13: {from: lines, filter: l_suppkey % 16 = 13}
  part_13_out: {write: {path: "${out}/part_13.parquet", compression: snappy}}
  part_14: {from: lines, filter: l_suppkey % 16 = 14}
  part_14_out: {write: {path: "${out}/part_14.parquet", compression: snappy}}
  part_15: {from: lines, filter: l_suppkey % 16 = 15}
  part_15_out: {write: {path: "${out}/part_15.parquet", compression: snappy}}
