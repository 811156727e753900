#!/usr/bin/env python3
"""Measures peak memory: of steps that hold rows, under a limit, and of sixteen branches beside one.

Needs the packages in requirements.txt. Every step under the limit must give DuckDB's rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import datasets
from processes import HERE, duckdb, timed

Steps = Mapping[str, object]


class Case(NamedTuple):
    # The steps below the reads of its tables, and the same for DuckDB.
    steps: Steps
    expected: str
    tables: Sequence[str] = ("events",)


def query(sql: str, *tables: str) -> Case:
    return Case({"result": {"from": tables, "sql": sql}}, sql, tables)


def kept_values(call: str) -> Case:
    """An aggregate of 500,000 rows into 125,000 groups."""
    steps = {"groups": {"aggregate": {"by": ["key"], "values": {"kept": call}}}}
    return Case(steps, f"select key, {call} from notes group by key", ["notes"])


MADE_TABLES = {
    "notes": "select id, id * 7919 % 125000 as key, md5(id::text) as note from range(500000) ids(id)",
    "pages": "select id, repeat(md5(id::text), 3200) as page from range(20000) ids(id)",
}
RUNNING = "sum(value) over (partition by host order by ts)"
LONG_TEXT = "repeat(note, 3000)"
# In the events, the host settles all other text but the metric.
CASES = {
    "sort": Case(
        {"sorted": {"sort": ["host", "metric", "ts", "value"]}, "placed": {"derive": {"at": "row_number() over ()"}}},
        "select *, row_number() over (order by host, metric, ts, value) from events",
    ),
    "aggregate": Case(
        {"groups": {"aggregate": {"by": ["host", "metric", "value"], "values": {"n": "count(*)", "last": "max(ts)"}}}},
        "select host, metric, value, count(*), max(ts) from events group by all",
    ),
    "join": Case(
        {
            "again": {"read": "events.parquet"},
            "other": {"select": ["ts", "host", "metric", "value as other"]},
            "pairs": {"from": ["events", "other"], "join": {"on": ["ts", "host", "metric"]}},
        },
        "select events.*, other.value from events join events as other using (ts, host, metric)",
    ),
    "rejoin": Case(
        {
            "totals": {"aggregate": {"by": ["tenant"], "values": {"total": "sum(value)"}}},
            "shares": {"from": ["events", "totals"], "join": {"on": ["tenant"]}},
        },
        "select *, sum(value) over (partition by tenant) from events",
    ),
    "window": Case({"running": {"derive": {"running": RUNNING}}}, f"select *, {RUNNING} from events"),
    "distinct": Case(
        {"firsts": {"distinct": {"by": ["host", "metric", "value"]}}},
        "select min(ts), * exclude (ts) from events group by all",
    ),
    "randomize": Case({"shuffled": {"randomize": {"seed": 1}}}, "from events"),
    "count_distinct": kept_values("count(distinct note)"),
    "string_agg": kept_values("string_agg(note, ',' order by id)"),
    "array_agg": kept_values("array_agg(note order by id)"),
    "total": Case({"all": {"derive": {"total": "sum(value) over ()"}}}, "select *, sum(value) over () from events"),
    "sql_total": query("select *, sum(value) over () as total from events", "events"),
    "wide_rows": Case({}, "from pages", ["pages"]),
    "long_texts": Case(
        {"some": {"filter": "id < 20000"}, "long": {"derive": {"page": LONG_TEXT}}},
        f"select *, {LONG_TEXT} from notes where id < 20000",
        ["notes"],
    ),
    "sql_join": query("select * from lineitem join orders on l_orderkey = o_orderkey", "lineitem", "orders"),
    "sql_distinct_counts": query(
        """select l_suppkey, count(distinct l_orderkey) as orders, count(distinct l_comment) as comments
           from lineitem group by l_suppkey""",
        "lineitem",
    ),
    "sql_median": query(
        "select l_partkey, median(l_orderkey)::double as middle from lineitem group by l_partkey", "lineitem"
    ),
}
BRANCH_ROWS = 500_000


def run(binary: str, folder: Path, steps: Steps, *flags: str) -> tuple[float, float]:
    """The seconds and the peak memory in MiB of a pipeline whose paths are in `folder`."""
    (folder / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    return timed([binary, "run", folder / "pipeline.yaml", *flags])[:2]


def provide(folder: Path, table: str) -> None:
    path = folder / f"{table}.parquet"
    if path.exists():
        return
    if table == "events":
        subprocess.run([sys.executable, HERE / "telemetry.py", path], check=True)
    elif table in MADE_TABLES:
        duckdb(f"copy ({MADE_TABLES[table]}) to '{path}'")
    else:
        path.symlink_to(datasets.tpch("1") / path.name)


def verify(name: str, folder: Path, case: Case) -> None:
    tables = ", ".join(f"{table} as not materialized (from '{folder}/{table}.parquet')" for table in case.tables)

    def fingerprint(rows: str) -> str:
        texts = f"select columns(*)::text from ({rows})"
        return duckdb(f"with {tables} select count(*), sum(hash(concat_ws('|', *columns(*)))) from ({texts})")

    if fingerprint(f"from '{folder}/out.parquet'") != fingerprint(case.expected):
        sys.exit(f"{name}: the rows differ from DuckDB's")


def limited(binary: str, folder: Path, name: str, limit: str) -> tuple[float, float]:
    case = Case({}, "from events") if name == "compaction" else CASES[name]
    for table in case.tables:
        provide(folder, table)
    reads = {table: {"read": f"{table}.parquet"} for table in case.tables}
    sink = {"out": {"write": "out.parquet"}}
    if name == "compaction":
        run(binary, folder, {**reads, "saved": {"write": {"table": "lake", "time": {"column": "ts", "chunk": "day"}}}})
        layout = ["--by", "tenant,service,metric", "--rows", "500000"]
        figures = timed([binary, "table", "compact", folder / "lake", *layout, "--memory", limit])[:2]
        run(binary, folder, {"events": {"read": {"table": "lake"}}, **sink})
    else:
        figures = run(binary, folder, {**reads, **case.steps, **sink}, "--memory", limit)
    verify(name, folder, case)
    return figures


def branches(count: int, extension: str) -> Steps:
    """Each branch writes a sixteenth of the rows."""
    steps: dict[str, object] = {"wide": {"read": "wide.csv"}}
    for branch in range(count):
        steps[f"part_{branch}"] = {"from": "wide", "filter": f"id % 16 = {branch}"}
        steps[f"out_{branch}"] = {"write": f"part_{branch}.{extension}"}
    return steps


def show(name: str, figures: tuple[float, float]) -> None:
    print(f"{name:36} {figures[0]:8.1f} {figures[1]:8.0f}", flush=True)


def compare_branches(binary: str, folder: Path) -> None:
    text = " || ".join(f"sha256(id || '/{part}')" for part in range(16))
    duckdb(f"copy (select id, {text} as text from range({BRANCH_ROWS}) ids(id)) to '{folder}/wide.csv'")
    for extension in ("csv", "parquet"):
        for count, flag in ((1, "--consolidate"), (16, "--consolidate"), (16, "--no-consolidate")):
            show(f"{count} to {extension} {flag}", run(binary, folder, branches(count, extension), flag))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--memory", default="256MB")
    parser.add_argument("--cases", default=",".join([*CASES, "compaction", "branches"]))
    args = parser.parse_args()

    print(f"{'':36} {'seconds':>8} {'peak MiB':>8}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case in args.cases.split(","):
            if case == "branches":
                compare_branches(args.binary, folder)
            else:
                show(case, limited(args.binary, folder, case, args.memory))


if __name__ == "__main__":
    main()
