"""Windows, rankings and aggregates over TPC-H."""

from workloads.model import Output, Workload, parquet, sql_step

LINE_KEY = ["l_orderkey", "l_linenumber"]
BY_SUPPLIER = "partition by l_suppkey order by l_shipdate, l_orderkey, l_linenumber"
ROLLUP = """select o_orderpriority, o_orderstatus, o_clerk, count(*) as orders, sum(o_totalprice) as total
            from orders group by rollup (o_orderpriority, o_orderstatus, o_clerk)"""

WORKLOADS = [
    Workload(
        "running_sums",
        "A running sum and the previous value, for each of 10,000 suppliers.",
        "tpch",
        parquet("lineitem"),
        steps=f"""
            lines: {{select: [l_orderkey, l_linenumber, l_suppkey, l_shipdate, l_quantity]}}
            running:
              derive:
                shipped: sum(l_quantity) over ({BY_SUPPLIER})
                previous: lag(l_shipdate) over ({BY_SUPPLIER})
        """,
        outputs=[
            Output(
                "running",
                f"""select l_orderkey, l_linenumber, l_suppkey, l_shipdate, l_quantity,
                           sum(l_quantity) over ({BY_SUPPLIER} rows unbounded preceding) as shipped,
                           lag(l_shipdate) over ({BY_SUPPLIER}) as previous
                    from lineitem""",
                LINE_KEY,
                order_from="from lineitem",
            )
        ],
    ),
    Workload(
        "group_total",
        "The total of its part on each row, and the row's share of it.",
        "tpch",
        parquet("lineitem"),
        steps="""
            lines: {select: [l_orderkey, l_linenumber, l_partkey, l_extendedprice]}
            shares:
              derive:
                total: sum(l_extendedprice) over (partition by l_partkey)
                share: l_extendedprice / total
        """,
        outputs=[
            Output(
                "shares",
                """select l_orderkey, l_linenumber, l_partkey, l_extendedprice, total, l_extendedprice / total as share
                   from lineitem
                   join (select l_partkey, sum(l_extendedprice) as total from lineitem group by l_partkey) totals
                   using (l_partkey)""",
                LINE_KEY,
                order_from="from lineitem",
            )
        ],
    ),
    Workload(
        "top_rows",
        "The 1,000 dearest lines with all their columns: a sort and then a limit.",
        "tpch",
        parquet("lineitem"),
        steps="""
            sorted: {sort: [l_extendedprice desc, l_orderkey, l_linenumber]}
            top: {limit: 1000}
        """,
        outputs=[
            Output(
                "top",
                "select * from lineitem order by l_extendedprice desc, l_orderkey, l_linenumber limit 1000",
                LINE_KEY,
            )
        ],
    ),
    Workload(
        "top_per_group",
        "The three largest orders of each of 100,000 customers.",
        "tpch",
        parquet("orders"),
        steps="""
            ranked:
              derive:
                place: row_number() over (partition by o_custkey order by o_totalprice desc, o_orderkey)
            best: {filter: place <= 3}
            top: {select: [o_custkey, o_orderkey, o_orderdate, o_totalprice, place]}
        """,
        outputs=[
            Output(
                "top",
                """select o_custkey, o_orderkey, o_orderdate, o_totalprice,
                          row_number() over (partition by o_custkey order by o_totalprice desc, o_orderkey) as place
                   from orders qualify place <= 3""",
                ["o_orderkey"],
                order_from="from output order by o_orderkey",
            )
        ],
        polars=lambda pl, orders: (
            orders.select("o_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
            .with_columns(place=pl.col("o_totalprice").rank("ordinal", descending=True).over("o_custkey"))
            .filter(pl.col("place") <= 3)
        ),
    ),
    Workload(
        "decimals",
        "Decimal arithmetic, summed into 21 groups.",
        "tpch",
        parquet("lineitem"),
        steps="""
            priced:
              derive:
                net: l_extendedprice * (1 - l_discount)
                gross: net * (1 + l_tax)
            totals:
              aggregate:
                by: [l_shipmode, l_returnflag]
                values: {net: sum(net), gross: sum(gross), rebate: sum(l_extendedprice - net), lines: count(*)}
        """,
        outputs=[
            Output(
                "totals",
                """select l_shipmode, l_returnflag, sum(net) as net, sum(net * (1 + l_tax)) as gross,
                          sum(l_extendedprice - net) as rebate, count(*) as lines
                   from (select *, l_extendedprice * (1 - l_discount) as net from lineitem) priced
                   group by l_shipmode, l_returnflag""",
            )
        ],
    ),
    Workload(
        "distinct_counts",
        "Two distinct counts for each of 10,000 suppliers.",
        "tpch",
        parquet("lineitem"),
        steps="""
            counts:
              aggregate:
                by: [l_suppkey]
                values: {parts: count(distinct l_partkey), orders: count(distinct l_orderkey)}
        """,
        outputs=[
            Output(
                "counts",
                """select l_suppkey, count(distinct l_partkey) as parts, count(distinct l_orderkey) as orders
                   from lineitem group by l_suppkey""",
            )
        ],
        polars=lambda pl, lineitem: lineitem.group_by("l_suppkey").agg(
            parts=pl.col("l_partkey").n_unique(), orders=pl.col("l_orderkey").n_unique()
        ),
    ),
    Workload(
        "conditional_sums",
        "Four sums and counts under conditions, for each of 10,000 suppliers.",
        "tpch",
        parquet("lineitem"),
        steps="""
            scores:
              aggregate:
                by: [l_suppkey]
                values:
                  returned: sum(case when l_returnflag = 'R' then l_extendedprice else 0 end)
                  flown: sum(case when l_shipmode in ('AIR', 'REG AIR') then l_quantity else 0 end)
                  late: count(*) filter (where l_receiptdate > l_commitdate)
                  discounted: count(*) filter (where l_discount >= 0.05)
        """,
        outputs=[
            Output(
                "scores",
                """select l_suppkey,
                          sum(case when l_returnflag = 'R' then l_extendedprice else 0 end) as returned,
                          sum(case when l_shipmode in ('AIR', 'REG AIR') then l_quantity else 0 end) as flown,
                          sum(case when l_receiptdate > l_commitdate then 1 else 0 end) as late,
                          sum(case when l_discount >= 0.05 then 1 else 0 end) as discounted
                   from lineitem group by l_suppkey""",
            )
        ],
    ),
    Workload(
        "median",
        "The median price for each of 2,500 days.",
        "tpch",
        parquet("lineitem"),
        steps="""
            medians:
              aggregate:
                by: [l_shipdate]
                values: {price: median(cast(l_extendedprice as double)), lines: count(*)}
        """,
        outputs=[
            Output(
                "medians",
                """select l_shipdate, median(cast(l_extendedprice as double)) as price, count(*) as lines
                   from lineitem group by l_shipdate""",
            )
        ],
    ),
    Workload(
        "string_agg",
        "The clerks of each of 100,000 customers as one text, in order.",
        "tpch",
        parquet("orders"),
        steps="""
            clerks:
              aggregate:
                by: [o_custkey]
                values:
                  clerks: string_agg(o_clerk, ';' order by o_orderkey)
        """,
        outputs=[
            Output(
                "clerks",
                """select o_custkey, string_agg(o_clerk, ';' order by o_orderkey) as clerks
                   from orders group by o_custkey""",
            )
        ],
        polars=lambda pl, orders: (
            orders.group_by("o_custkey")
            .agg(clerks=pl.col("o_clerk").sort_by("o_orderkey"))
            .with_columns(pl.col("clerks").list.join(";"))
        ),
    ),
    Workload(
        "rollup",
        "Subtotals at three levels and a grand total, in `sql`.",
        "tpch",
        parquet("orders"),
        steps=sql_step("subtotals", parquet("orders"), ROLLUP),
        outputs=[Output("subtotals", ROLLUP)],
    ),
]
