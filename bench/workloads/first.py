"""The workloads over TPC-H whose pipelines are files in pipelines/. cluster.py and scale.py run the first five too."""

from workloads.model import Output, Table, Workload, parquet

MONEY = "decimal(15,2)"
LINEITEM = {
    "l_orderkey": "bigint", "l_partkey": "bigint", "l_suppkey": "bigint", "l_linenumber": "int",
    "l_quantity": MONEY, "l_extendedprice": MONEY, "l_discount": MONEY, "l_tax": MONEY,
    "l_returnflag": "text", "l_linestatus": "text",
    "l_shipdate": "date", "l_commitdate": "date", "l_receiptdate": "date",
    "l_shipinstruct": "text", "l_shipmode": "text", "l_comment": "text",
}  # fmt: skip
ORDERS = {
    "o_orderkey": "bigint", "o_custkey": "bigint", "o_orderstatus": "text", "o_totalprice": "double",
    "o_orderdate": "date", "o_orderpriority": "text", "o_clerk": "text", "o_shippriority": "int",
    "o_comment": "text",
}  # fmt: skip
LINEITEM_CSV = Table("lineitem", "lineitem.csv", LINEITEM)
SORT_KEY = ["l_shipmode", "l_shipdate", "l_orderkey", "l_linenumber"]
FILTERS = {
    "air": ("l_shipmode = 'AIR'", "l_orderkey, l_linenumber, l_shipdate, l_comment"),
    "returned": ("l_returnflag = 'R'", "l_orderkey, l_partkey, l_quantity, l_extendedprice"),
    "late": ("l_receiptdate > l_commitdate", "l_orderkey, l_suppkey, l_commitdate, l_receiptdate"),
    "bulk": ("l_quantity >= 45", "l_orderkey, l_quantity, l_discount, l_shipinstruct"),
}

FIVE = [
    Workload(
        "convert",
        "CSV to Parquet, with one derived column.",
        "tpch",
        [LINEITEM_CSV],
        [Output("priced", "select *, l_extendedprice + l_tax as gross from lineitem", ["l_orderkey"])],
    ),
    Workload(
        "fanout",
        "One CSV file to six files: four filters and two aggregates.",
        "tpch",
        [LINEITEM_CSV],
        shared={"raw": "select * from lineitem"},
        outputs=[
            *(
                Output(name, f"select {columns} from raw where {test}", ["l_orderkey"])
                for name, (test, columns) in FILTERS.items()
            ),
            Output(
                "daily",
                """select l_shipdate, l_shipmode, count(*) as lines, sum(l_extendedprice) as price
                   from raw group by l_shipdate, l_shipmode""",
            ),
            Output(
                "suppliers",
                "select l_suppkey, count(*) as lines, sum(l_quantity) as quantity from raw group by l_suppkey",
            ),
        ],
    ),
    Workload(
        "aggregate",
        "A group-by with 800,000 groups.",
        "tpch",
        parquet("lineitem"),
        [
            Output(
                "parts",
                """select l_partkey, l_suppkey, count(*) as lines, sum(l_extendedprice) as price,
                          max(l_shipdate) as last_shipped
                   from lineitem group by l_partkey, l_suppkey""",
            )
        ],
    ),
    Workload(
        "join",
        "A fact table enriched from two others.",
        "tpch",
        parquet("lineitem", "orders", "customer"),
        [
            Output(
                "enriched",
                """select l_orderkey, l_linenumber, l_extendedprice, o_orderdate, o_orderpriority, c_name, c_mktsegment
                   from lineitem join orders on l_orderkey = o_orderkey join customer on o_custkey = c_custkey""",
            )
        ],
    ),
    Workload(
        "sort",
        "All 16 columns, sorted by four.",
        "tpch",
        parquet("lineitem"),
        [Output("sorted", f"select * from lineitem order by {', '.join(SORT_KEY)}", SORT_KEY)],
    ),
]

FURTHER = [
    Workload(
        "json",
        "JSON Lines to Parquet.",
        "tpch",
        [Table("orders", "orders.jsonl", ORDERS)],
        [Output("orders", "select * from orders", ["o_orderkey"])],
    ),
    Workload(
        "dedupe",
        "The first row of each of 800,000 keys.",
        "tpch",
        parquet("lineitem"),
        [
            Output(
                "firsts",
                """select * from lineitem
                   qualify row_number() over (partition by l_partkey, l_suppkey
                                              order by l_orderkey, l_linenumber) = 1""",
            )
        ],
        # With both keys packed into one integer, Polars is several times as fast as with `unique`.
        polars=lambda pl, lineitem: lineitem.filter(
            (pl.col("l_partkey") * 2**32 + pl.col("l_suppkey")).is_first_distinct()
        ),
    ),
    Workload(
        "branches",
        "One CSV file to sixteen files.",
        "tpch",
        [LINEITEM_CSV],
        shared={
            "raw": "select l_orderkey, l_suppkey, l_quantity, l_extendedprice, l_shipdate, l_shipmode from lineitem"
        },
        outputs=[
            Output(f"part_{part}", f"select * from raw where l_suppkey % 16 = {part}", ["l_orderkey"])
            for part in range(16)
        ],
    ),
]
