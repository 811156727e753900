# A file into PostgreSQL.
params:
  url: {required: true}
  file: lineitem.csv
steps:
  lineitem:
    read:
      path: ${file}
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
  load:
    write:
      database: ${url}
      table: lineitem
