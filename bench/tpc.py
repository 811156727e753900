#!/usr/bin/env python3
"""Runs the queries of TPC-H or TPC-DS as `sql` steps, and fails unless each gives DuckDB's rows.

The first run at a scale has DuckDB install the extension that makes the data and holds the queries.
"""

import argparse
import json
import math
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

from cluster import local_cluster
from datasets import TPC_GENERATORS, tpc_suite
from processes import timed

Row = tuple[object, ...]


def run(binary: str, data: Path, query: str, result: Path, flags: Sequence[str]) -> tuple[float, float, int]:
    """The seconds, the peak memory in MiB, and how many workers got rows."""
    tables = [file for file in sorted(data.glob("*.parquet")) if re.search(rf"\b{file.stem}\b", query)]
    steps: dict[str, object] = {file.stem: {"read": str(file)} for file in tables}
    steps |= {"query": {"from": list(steps), "sql": query}, "out": {"write": str(result)}}
    pipeline, report = result.with_suffix(".yaml"), result.with_suffix(".json")
    pipeline.write_text(json.dumps({"steps": steps}))
    seconds, peak, _ = timed([binary, "run", pipeline, "--report", report, *flags])
    partitions = [partition for step in json.loads(report.read_text())["steps"] for partition in step["partitions"]]
    return seconds, peak, len({partition["worker"] for partition in partitions if partition["rows_in"]})


def are_same(ours: Sequence[Row], theirs: Sequence[Row]) -> bool:
    """In any order, since the queries' orders have ties. DuckDB's average is a float, and ours has six places."""

    def plain(value: object) -> object:
        return float(value) if isinstance(value, int | Decimal) else value

    def key(row: Row) -> list[str]:
        return [f"{value:.3f}" if isinstance(value, float) else str(value) for value in row]

    def is_close(one: object, other: object) -> bool:
        if isinstance(one, float) and isinstance(other, float):
            return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-6)
        return one == other

    ours, theirs = (sorted((tuple(map(plain, row)) for row in rows), key=key) for rows in (ours, theirs))
    return len(ours) == len(theirs) and all(all(map(is_close, one, other)) for one, other in zip(ours, theirs))


def differing(data: Path, queries: dict[int, str], results: Path) -> list[int]:
    # Not before the runs: a child inherits this process's peak memory.
    from duckdb import connect

    db = connect()
    for file in data.glob("*.parquet"):
        db.read_parquet(str(file)).create_view(file.stem)
    return [
        number
        for number, query in queries.items()
        if not are_same(db.read_parquet(f"{results}/{number}.parquet").fetchall(), db.sql(query).fetchall())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=TPC_GENERATORS)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--queries", type=int, nargs="+", help="their numbers; all by default")
    parser.add_argument("--memory", help="the limit of each run")
    parser.add_argument("--executors", help="run on a local cluster of so many")
    args = parser.parse_args()

    data = tpc_suite(args.suite, args.scale)
    every = {entry["query_nr"]: entry["query"] for entry in json.loads((data / "queries.json").read_text())}
    queries = {number: every[number] for number in args.queries or every}
    cluster = local_cluster(args.binary, args.executors) if args.executors else nullcontext()
    with tempfile.TemporaryDirectory() as folder, cluster as address:
        flags = [*(["--memory", args.memory] if args.memory else []), *(["--cluster", address] if address else [])]
        print(f"{'query':>5} {'seconds':>8} {'peak MiB':>8} {'workers':>7}")
        figures = []
        for number, query in queries.items():
            seconds, peak, workers = run(args.binary, data, query, Path(folder, f"{number}.parquet"), flags)
            print(f"{number:5} {seconds:8.2f} {peak:8.0f} {workers:7}", flush=True)
            figures.append((seconds, peak, workers))
        times, peaks, at_work = zip(*figures)
        print(f"{'all':>5} {sum(times):8.2f} {max(peaks):8.0f} {min(at_work):7}")
        if wrong := differing(data, queries, Path(folder)):
            sys.exit(f"the rows of these queries differ from DuckDB's: {wrong}")


if __name__ == "__main__":
    main()
