#!/usr/bin/env python3
"""Runs each kind of work at one size and at ten times that, and prints how time and memory grow.

Needs the packages in requirements.txt. It also times a pipeline of ten rows, from the process's start to its exit.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workloads
from datasets import tpch
from memory import Steps, run
from running import run_anabranch


def numbers(file: Path, rows: int, columns: int) -> None:
    """It goes line by line, since children inherit this process's peak memory."""
    with file.open("w") as lines:
        print(*(f"c{column}" for column in range(columns)), sep=",", file=lines)
        lines.writelines(",".join([str(row)] * columns) + "\n" for row in range(rows))


def steps(folder: Path, count: int, rows: int = 100_000) -> Steps:
    numbers(folder / "in.csv", rows, 2)
    turns = ({"derive": {"c1": "c1 + 1"}}, {"filter": "c1 > c0"})
    chain = {f"step_{step}": turns[step % 2] for step in range(count - 2)}
    return {"in": {"read": "in.csv"}, **chain, "out": {"write": "out.parquet"}}


def columns(folder: Path, count: int) -> Steps:
    numbers(folder / "in.csv", 10_000, count)
    doubled = {f"c{column}": f"c{column} * 2" for column in range(count)}
    return {"in": {"read": "in.csv"}, "doubled": {"derive": doubled}, "out": {"write": "out.parquet"}}


def files(folder: Path, count: int) -> Steps:
    for file in range(count):
        numbers(folder / f"in_{file}.csv", 100, 4)
    return {"in": {"read": "in_*.csv"}, "out": {"write": "out.parquet"}}


def folders(folder: Path, count: int) -> Steps:
    numbers(folder / "in.csv", 100 * count, 4)
    sink = {"path": "out/", "format": "parquet", "partition_by": ["key"]}
    return {"in": {"read": "in.csv"}, "keyed": {"derive": {"key": f"c0 % {count}"}}, "out": {"write": sink}}


SHAPES: dict[Callable[..., Steps], int] = {steps: 1_000, columns: 1_000, files: 10_000, folders: 10_000}


def show(name: str, samples: list[list[tuple[float, float]]]) -> None:
    (seconds, peak), (more_seconds, more_peak) = (map(statistics.median, zip(*runs)) for runs in samples)
    print(
        f"{name:16} {seconds:8.2f} {more_seconds:8.2f} {more_seconds / seconds:6.1f} {peak:8.0f} {more_peak:8.0f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--workloads", default=",".join(workloads.SETS["first"]), help="run at the scales 0.3 and 3")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", default="/dev/shm", help="where inputs and outputs go")
    args = parser.parse_args()

    def shape(make: Callable[[Path], Steps], runs: int) -> list[tuple[float, float]]:
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            pipeline = make(Path(folder))
            return [run(args.binary, Path(folder), pipeline) for _ in range(runs)]

    def workload(name: str, data: Path) -> list[tuple[float, float]]:
        with tempfile.TemporaryDirectory(dir=args.scratch) as out:
            return [run_anabranch(args.binary, workloads.find(name), data, Path(out)) for _ in range(args.runs)]

    small = shape(lambda folder: steps(folder, 4, rows=10), 31)
    print(f"ten rows: {1000 * statistics.median(seconds for seconds, _ in small):.0f} ms")
    print(f"{'':16} {'s, 1/10':>8} {'s':>8} {'growth':>6} {'MiB 1/10':>8} {'MiB':>8}")
    for make, count in SHAPES.items():
        show(f"{count} {make.__name__}", [shape(partial(make, count=n), args.runs) for n in (count // 10, count)])
    for name in filter(None, args.workloads.split(",")):
        show(name, [workload(name, tpch(scale)) for scale in ("0.3", "3")])


if __name__ == "__main__":
    main()
