"""Workloads over TPC-H that clean, reshape, route and export rows."""

from typing import Any

from workloads.model import Output, Workload, parquet

LINE_KEY = ["l_orderkey", "l_linenumber"]
MODES = ["AIR", "FOB", "MAIL", "RAIL", "SHIP", "TRUCK"]
DATES = {"shipped": "l_shipdate", "committed": "l_commitdate", "received": "l_receiptdate"}
ROUTES = {
    "routed.urgent": "o_orderpriority = '1-URGENT'",
    "routed.large": "o_orderpriority <> '1-URGENT' and o_totalprice > 250000",
    "routed.rest": "o_orderpriority <> '1-URGENT' and o_totalprice <= 250000",
}
CHECKED = "l_orderkey, l_linenumber, l_quantity, l_discount, l_shipdate, l_receiptdate"


def text_functions(pl: Any, orders: Any) -> Any:
    comment = pl.col("o_comment")
    return orders.select(
        "o_orderkey",
        clerk=pl.col("o_clerk").str.slice(6).cast(pl.Int32),
        priority=pl.col("o_orderpriority").str.split_exact("-", 1).struct.field("field_1").str.to_lowercase(),
        note=comment.str.strip_chars(" ").str.replace_all(" ", "_", literal=True).str.to_uppercase(),
        letters=comment.str.len_chars(),
        special=comment.str.contains("special", literal=True),
        adverb=comment.str.extract("[a-z]+ly", 0).fill_null(""),
        label=pl.concat_str("o_orderstatus", "o_clerk", separator="/"),
    )


WORKLOADS = [
    Workload(
        "text_functions",
        "Seven columns made with text functions, one of them with a regular expression.",
        "tpch",
        parquet("orders"),
        steps="""
            cleaned:
              select:
                - o_orderkey
                - cast(substr(o_clerk, 7) as int) as clerk
                - lower(split_part(o_orderpriority, '-', 2)) as priority
                - upper(replace(trim(o_comment), ' ', '_')) as note
                - length(o_comment) as letters
                - o_comment like '%special%' as special
                - regexp_extract(o_comment, '[a-z]+ly') as adverb
                - o_orderstatus || '/' || o_clerk as label
        """,
        outputs=[
            Output(
                "cleaned",
                """select o_orderkey, cast(substr(o_clerk, 7) as int) as clerk,
                          lower(split_part(o_orderpriority, '-', 2)) as priority,
                          upper(replace(trim(o_comment), ' ', '_')) as note, length(o_comment) as letters,
                          o_comment like '%special%' as special, regexp_extract(o_comment, '[a-z]+ly') as adverb,
                          o_orderstatus || '/' || o_clerk as label
                   from orders""",
                ["o_orderkey"],
            )
        ],
        polars=text_functions,
    ),
    Workload(
        "word_counts",
        "The comments split into words, and each word counted.",
        "tpch",
        parquet("orders"),
        steps="""
            lists: {select: ["split(o_comment, ' ') as word"]}
            words: {explode: {columns: [word]}}
            counts: {aggregate: {by: [word], values: {uses: count(*)}}}
        """,
        outputs=[
            Output(
                "counts",
                """select word, count(*) as uses
                   from (select unnest(string_split(o_comment, ' ')) as word from orders) words group by word""",
            )
        ],
        polars=lambda pl, orders: (
            orders.select(word=pl.col("o_comment").str.split(" ")).explode("word").group_by("word").agg(uses=pl.len())
        ),
    ),
    Workload(
        "extract",
        "All columns of the one line in 100 that meets a filter.",
        "tpch",
        parquet("lineitem"),
        steps="chosen: {filter: l_shipmode = 'MAIL' and l_quantity > 43 and l_shipdate >= date '1995-06-01'}",
        outputs=[
            Output(
                "chosen",
                """select * from lineitem
                   where l_shipmode = 'MAIL' and l_quantity > 43 and l_shipdate >= date '1995-06-01'""",
                LINE_KEY,
            )
        ],
    ),
    Workload(
        "pivot",
        "A column for each of six ways of shipping, for each of 200,000 parts.",
        "tpch",
        parquet("lineitem"),
        steps=f"""
            wide:
              pivot:
                by: [l_partkey]
                column: l_shipmode
                labels: [{", ".join(MODES)}]
                values: {{quantity: sum(l_quantity)}}
        """,
        outputs=[
            Output(
                "wide",
                f"""select l_partkey,
                    {", ".join(f"sum(case when l_shipmode = '{mode}' then l_quantity end) as {mode}" for mode in MODES)}
                    from lineitem group by l_partkey""",
            )
        ],
    ),
    Workload(
        "unpivot",
        "Three date columns as three rows, which makes 18 million.",
        "tpch",
        parquet("lineitem"),
        steps="""
            dates: {select: [l_orderkey, l_linenumber, l_shipdate, l_commitdate, l_receiptdate]}
            long:
              unpivot:
                label: event
                rows: {shipped: {day: l_shipdate}, committed: {day: l_commitdate}, received: {day: l_receiptdate}}
        """,
        outputs=[
            Output(
                "long",
                " union all ".join(
                    f"select l_orderkey, l_linenumber, '{event}' as event, {column} as day from lineitem"
                    for event, column in DATES.items()
                ),
                LINE_KEY,
                order_from="from output order by l_orderkey, l_linenumber",
            )
        ],
    ),
    Workload(
        "route",
        "Each order to one of three files.",
        "tpch",
        parquet("orders"),
        steps="routed: {route: {urgent: o_orderpriority = '1-URGENT', large: o_totalprice > 250000}}",
        outputs=[Output(name, f"select * from orders where {test}", ["o_orderkey"]) for name, test in ROUTES.items()],
    ),
    Workload(
        "check",
        "Two rules on each line, with the rejected lines and their reasons in a second file.",
        "tpch",
        parquet("lineitem"),
        steps=f"""
            lines: {{select: [{CHECKED}]}}
            valid:
              check:
                rules: {{quantity: l_quantity < 50, discount: l_discount < 0.1}}
                on_fail: reject
        """,
        outputs=[
            Output("valid", f"select {CHECKED} from lineitem where l_quantity < 50 and l_discount < 0.1", LINE_KEY),
            Output(
                "valid.rejected",
                f"""select {CHECKED},
                           case when l_quantity < 50 then 'discount' when l_discount < 0.1 then 'quantity'
                                else 'quantity,discount' end as failed_rules
                    from lineitem where l_quantity >= 50 or l_discount >= 0.1""",
                LINE_KEY,
            ),
        ],
    ),
    Workload(
        "write_csv",
        "Parquet to CSV, with all 16 columns.",
        "tpch",
        parquet("lineitem"),
        steps="",
        outputs=[Output("lineitem", "select * from lineitem", LINE_KEY, format="csv")],
    ),
    Workload(
        "write_jsonl",
        "Parquet to JSON Lines.",
        "tpch",
        parquet("orders"),
        steps="",
        outputs=[Output("orders", "select * from orders", ["o_orderkey"], format="jsonl")],
    ),
    Workload(
        "write_folders",
        "The orders into a folder for each of 80 months.",
        "tpch",
        parquet("orders"),
        steps="dated: {derive: {year: year(o_orderdate), month: month(o_orderdate)}}",
        outputs=[
            Output(
                "dated",
                """select *, extract(year from o_orderdate) as year, extract(month from o_orderdate) as month
                   from orders""",
                partition_by=["year", "month"],
            )
        ],
    ),
]
