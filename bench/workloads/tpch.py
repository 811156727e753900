"""The 22 queries of TPC-H, each as one `sql` step. Their text comes from DuckDB's extension."""

import json
import re

from datasets import TPCH_TABLES, tpc_suite
from workloads.model import Output, Workload, parquet, sql_step

NUMBERS = {f"tpch_{number:02}": number for number in range(1, 23)}


def sort_columns(query: str) -> list[str]:
    """The columns of the query's `order by`, which in TPC-H are all in the result."""
    clause = re.search(r"ORDER BY (.*?)( LIMIT \d+)?$", query)
    return [key.split()[0] for key in clause[1].split(",")] if clause else []


def workload(name: str) -> Workload:
    number = NUMBERS[name]
    entries = json.loads((tpc_suite("tpch", "1") / "queries.json").read_text())
    text = next(entry["query"] for entry in entries if entry["query_nr"] == number)
    query = " ".join(text.split()).removesuffix(";")
    tables = parquet(*(table for table in TPCH_TABLES if re.search(rf"\b{table}\b", query)))
    return Workload(
        name,
        f"Query {number} of TPC-H.",
        "tpch_queries",
        tables,
        steps=sql_step("result", tables, query),
        outputs=[Output("result", query, sort_columns(query))],
    )
