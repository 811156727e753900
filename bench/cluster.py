#!/usr/bin/env python3
"""Runs the workloads of compare.py in one process and on a local cluster, with the same cores in all.

The cluster's outputs must hold the same rows as the single process's, in the same order where one is promised.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import workloads
from datasets import tpch
from running import run_anabranch, take_fingerprints, verify


@contextmanager
def local_cluster(binary: str, executors: str) -> Iterator[str]:
    """Gives the scheduler's address."""
    command = [binary, "cluster", "local", "--executors", executors, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as local:
        try:
            ready = local.stdout.readline() if local.stdout else ""
            yield ready.split()[-1]
        finally:
            local.terminate()


def compare(args: argparse.Namespace, address: str) -> list[float]:
    data, ratios = tpch(args.scale), []
    flags = {"single": [], "cluster": ["--cluster", address]}
    print(f"{'workload':10} {'single':>8} {'cluster':>8} {'ratio':>6}")
    for workload in map(workloads.find, args.workloads.split(",")):
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            scratch = Path(folder)
            rounds = [
                [run_anabranch(args.binary, workload, data, scratch / way, flags[way]).seconds for way in flags]
                for _ in range(args.runs)
            ]
            verify(workload, scratch / "cluster", take_fingerprints(workload, data, scratch / "single"))
        single, cluster = map(statistics.median, zip(*rounds))
        ratios.append(cluster / single)
        print(f"{workload.name:10} {single:8.2f} {cluster:8.2f} {ratios[-1]:6.2f}", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--executors", default="2", help="they share out the cores")
    parser.add_argument("--workloads", default=",".join(workloads.SETS["first"]))
    parser.add_argument("--scale", default="1")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", default="/dev/shm", help="where outputs go; shuffles go to the temporary folder")
    parser.add_argument("--max-ratio", type=float, default=math.inf, help="fail above this geometric mean")
    args = parser.parse_args()

    with local_cluster(args.binary, args.executors) as address:
        mean = statistics.geometric_mean(compare(args, address))
    print(f"geometric mean {mean:.2f}")
    sys.exit(mean > args.max_ratio)


if __name__ == "__main__":
    main()
