#!/usr/bin/env python3
"""Measures what each pipeline of a workflow's loop costs, from the process's start to its end."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

PIPELINE = {
    "params": {"n": 0},
    "steps": {
        "rows": {"read": "in.csv"},
        "kept": {"filter": "id > 2"},
        "marked": {"derive": {"n": "$n"}},
        "saved": {"write": "out/${n}.csv"},
    },
}
CASES: dict[str, dict[str, object]] = {
    "one at a time": {},
    "each with a `when`": {"when": "$n >= 0"},
    "four at a time": {"parallel": 4},
}


def seconds(binary: str, rows: int, keys: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory(dir=Path.home() / ".cache") as name:
        folder = Path(name)
        (folder / "in.csv").write_text("id\n" + "".join(f"{row}\n" for row in range(10)))
        (folder / "small.yaml").write_text(json.dumps(PIPELINE))
        loop = {"query": f"select value as n from range({rows})"}
        task = {"for_each": loop, "run": {"path": "small.yaml", "params": {"n": "${n}"}}, **keys}
        (folder / "loop.yaml").write_text(json.dumps({"tasks": {"each": task}}))
        started = time.perf_counter()
        subprocess.run(
            [binary, "run", "-q", folder / "loop.yaml"], env={**os.environ, "XDG_STATE_HOME": name}, check=True
        )
        taken = time.perf_counter() - started
        for n in range(rows):
            assert (folder / f"out/{n}.csv").read_text() == "id,n\n" + "".join(f"{row},{n}\n" for row in range(3, 10))
        return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Loop | Milliseconds for each pipeline |\n|---|---|")
    for name, keys in CASES.items():
        taken = statistics.median(seconds(arguments.binary, arguments.rows, keys) for _ in range(arguments.runs))
        print(f"| {name} | {taken / arguments.rows * 1000:.1f} |")


if __name__ == "__main__":
    main()
