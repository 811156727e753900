"""Workloads that combine several of TPC-H's tables."""

from workloads.first import ORDERS
from workloads.model import Output, Workload, parquet, sql_step

SIX_TABLES = parquet("lineitem", "orders", "customer", "part", "nation", "region")
SALES = """select r_name, p_mfgr, extract(year from o_orderdate) as year,
                  sum(l_extendedprice) as sales, count(*) as lines
           from lineitem
           join orders on l_orderkey = o_orderkey
           join customer on o_custkey = c_custkey
           join part on l_partkey = p_partkey
           join nation on c_nationkey = n_nationkey
           join region on n_regionkey = r_regionkey
           where c_mktsegment = 'MACHINERY' and p_size <= 25
           group by r_name, p_mfgr, extract(year from o_orderdate)"""
COMPARED = [column for column in ORDERS if column != "o_orderkey"]
DIFF = f"""
    select * from (
        select coalesce(later.o_orderkey, old.o_orderkey) as o_orderkey,
               {", ".join(f"coalesce(later.{column}, old.{column}) as {column}" for column in COMPARED)},
               case when old.o_orderkey is null then 'new'
                    when later.o_orderkey is null then 'deleted'
                    when {" or ".join(f"old.{column} <> later.{column}" for column in COMPARED)} then 'changed'
                    else 'identical' end as flag
        from orders old full join orders_later later on old.o_orderkey = later.o_orderkey
    ) compared where flag <> 'identical'"""


WORKLOADS = [
    Workload(
        "selective_join",
        "The lines of the urgent orders of one month, which are one in 400.",
        "tpch",
        parquet("lineitem", "orders"),
        steps="""
            urgent:
              from: orders
              filter: o_orderdate between date '1995-03-01' and date '1995-03-31' and o_orderpriority = '1-URGENT'
            joined:
              from: [lineitem, urgent]
              join: {on: {l_orderkey: o_orderkey}}
            lines: {select: [l_orderkey, l_partkey, l_quantity, l_extendedprice, l_shipmode, l_comment, o_clerk]}
        """,
        outputs=[
            Output(
                "lines",
                """select l_orderkey, l_partkey, l_quantity, l_extendedprice, l_shipmode, l_comment, o_clerk
                   from lineitem join orders on l_orderkey = o_orderkey
                   where o_orderdate between date '1995-03-01' and date '1995-03-31'
                     and o_orderpriority = '1-URGENT'""",
            )
        ],
    ),
    Workload(
        "six_tables",
        "Sales by region, maker and year, from six tables in `sql`.",
        "tpch",
        SIX_TABLES,
        steps=sql_step("sales", SIX_TABLES, SALES),
        outputs=[Output("sales", SALES)],
    ),
    Workload(
        "lookup",
        "Two values of its part for each line, from 200,000 parts.",
        "tpch",
        parquet("part", "lineitem"),
        steps="""
            lines: {select: [l_orderkey, l_linenumber, l_partkey, l_quantity]}
            branded:
              from: [lines, part]
              lookup:
                on: {l_partkey: p_partkey}
                values: {brand: p_brand, list_price: p_retailprice}
        """,
        outputs=[
            Output(
                "branded",
                """select l_orderkey, l_linenumber, l_partkey, l_quantity, p_brand as brand, p_retailprice as list_price
                   from lineitem left join part on l_partkey = p_partkey""",
                ["l_orderkey", "l_linenumber"],
                order_from="from lineitem",
            )
        ],
    ),
    Workload(
        "anti_join",
        "The orders that have no late line.",
        "tpch",
        parquet("orders", "lineitem"),
        steps="""
            late: {filter: l_receiptdate > l_commitdate}
            unmatched:
              from: [orders, late]
              join: {on: {o_orderkey: l_orderkey}, type: anti}
            punctual: {select: [o_orderkey, o_custkey, o_orderdate, o_totalprice]}
        """,
        outputs=[
            Output(
                "punctual",
                """select o_orderkey, o_custkey, o_orderdate, o_totalprice from orders
                   where not exists (select 1 from lineitem
                                     where l_orderkey = o_orderkey and l_receiptdate > l_commitdate)""",
            )
        ],
    ),
    Workload(
        "diff",
        "What has changed between two snapshots of 1.5 million orders.",
        "tpch",
        parquet("orders", "orders_later"),
        steps="""
            compared:
              from: [orders, orders_later]
              diff: {key: [o_orderkey], flag: flag}
            changes: {filter: flag <> 'identical'}
        """,
        outputs=[Output("changes", DIFF, ["o_orderkey"], order_from="from output order by o_orderkey")],
    ),
    Workload(
        "union",
        "Two snapshots of the orders in one file, each row with its origin.",
        "tpch",
        parquet("orders", "orders_later"),
        steps="""
            first: {from: orders, derive: {snapshot: "'first'"}}
            second: {from: orders_later, derive: {snapshot: "'second'"}}
            both: {from: [first, second], union: {}}
        """,
        outputs=[
            Output(
                "both",
                """select *, 'first' as snapshot from orders
                   union all select *, 'second' as snapshot from orders_later""",
                ["snapshot", "o_orderkey"],
            )
        ],
        polars=lambda pl, orders, later: pl.concat(
            [orders.with_columns(snapshot=pl.lit("first")), later.with_columns(snapshot=pl.lit("second"))]
        ),
    ),
]
