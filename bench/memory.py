#!/usr/bin/env python3
"""Measures peak memory: of steps that hold rows, on the telemetry under a limit, and of sixteen branches beside one.

Needs the packages in requirements.txt. Every step under the limit must give DuckDB's rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from processes import HERE, duckdb, timed

Steps = Mapping[str, object]
RUNNING = "sum(value) over (partition by host order by ts)"
# name -> the steps below `events`, and the same for DuckDB. The host settles all other text but the metric.
CASES: dict[str, tuple[Steps, str]] = {
    "sort": (
        {"sorted": {"sort": ["host", "metric", "ts", "value"]}, "placed": {"derive": {"at": "row_number() over ()"}}},
        "select *, row_number() over (order by host, metric, ts, value) from events",
    ),
    "aggregate": (
        {"groups": {"aggregate": {"by": ["host", "metric", "value"], "values": {"n": "count(*)", "last": "max(ts)"}}}},
        "select host, metric, value, count(*), max(ts) from events group by all",
    ),
    "join": (
        {
            "again": {"read": "events.parquet"},
            "other": {"select": ["ts", "host", "metric", "value as other"]},
            "pairs": {"from": ["events", "other"], "join": {"on": ["ts", "host", "metric"]}},
        },
        "select events.*, other.value from events join events as other using (ts, host, metric)",
    ),
    "rejoin": (
        {
            "totals": {"aggregate": {"by": ["tenant"], "values": {"total": "sum(value)"}}},
            "shares": {"from": ["events", "totals"], "join": {"on": ["tenant"]}},
        },
        "select *, sum(value) over (partition by tenant) from events",
    ),
    "window": ({"running": {"derive": {"running": RUNNING}}}, f"select *, {RUNNING} from events"),
    "distinct": (
        {"firsts": {"distinct": {"by": ["host", "metric", "value"]}}},
        "select min(ts), * exclude (ts) from events group by all",
    ),
    "randomize": ({"shuffled": {"randomize": {"seed": 1}}}, "from events"),
}
BRANCH_ROWS = 500_000


def run(binary: str, folder: Path, steps: Steps, *flags: str) -> tuple[float, float]:
    """The seconds and the peak memory in MiB of a pipeline whose paths are in `folder`."""
    (folder / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    return timed([binary, "run", folder / "pipeline.yaml", *flags])[:2]


def verify(name: str, folder: Path, expected: str) -> None:
    def fingerprint(query: str) -> str:
        rows = f"with events as (from '{folder}/events.parquet') from ({query})"
        return duckdb(f"select count(*), sum(hash(concat_ws('|', *columns(*)))) from ({rows})")

    if fingerprint(f"from '{folder}/out.parquet'") != fingerprint(expected):
        sys.exit(f"{name}: the rows differ from DuckDB's")


def limited(binary: str, folder: Path, name: str, limit: str) -> tuple[float, float]:
    source, sink = {"events": {"read": "events.parquet"}}, {"out": {"write": "out.parquet"}}
    if name == "compaction":
        run(binary, folder, {**source, "saved": {"write": {"table": "lake", "time": {"column": "ts", "chunk": "day"}}}})
        layout = ["--by", "tenant,service,metric", "--rows", "500000"]
        figures = timed([binary, "table", "compact", folder / "lake", *layout, "--memory", limit])[:2]
        run(binary, folder, {"events": {"read": {"table": "lake"}}, **sink})
        verify(name, folder, "from events")
    else:
        steps, expected = CASES[name]
        figures = run(binary, folder, {**source, **steps, **sink}, "--memory", limit)
        verify(name, folder, expected)
    return figures


def branches(count: int, extension: str) -> Steps:
    """Each branch writes a sixteenth of the rows."""
    steps: dict[str, object] = {"wide": {"read": "wide.csv"}}
    for branch in range(count):
        steps[f"part_{branch}"] = {"from": "wide", "filter": f"id % 16 = {branch}"}
        steps[f"out_{branch}"] = {"write": f"part_{branch}.{extension}"}
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--memory", default="256MB")
    parser.add_argument("--cases", default=",".join([*CASES, "compaction"]))
    args = parser.parse_args()

    print(f"{'':36} {'seconds':>8} {'peak MiB':>8}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, HERE / "telemetry.py", folder / "events.parquet"], check=True)
        for case in filter(None, args.cases.split(",")):
            seconds, peak = limited(args.binary, folder, case, args.memory)
            print(f"{case:36} {seconds:8.1f} {peak:8.0f}", flush=True)

        text = " || ".join(f"sha256(id || '/{part}')" for part in range(16))
        duckdb(f"copy (select id, {text} as text from range({BRANCH_ROWS}) ids(id)) to '{folder}/wide.csv'")
        for extension in ("csv", "parquet"):
            for count, flag in ((1, "--consolidate"), (16, "--consolidate"), (16, "--no-consolidate")):
                seconds, peak = run(args.binary, folder, branches(count, extension), flag)
                print(f"{f'{count} to {extension} {flag}':36} {seconds:8.1f} {peak:8.0f}", flush=True)


if __name__ == "__main__":
    main()
