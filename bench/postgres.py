#!/usr/bin/env python3
"""Loads TPC-H's lineitem from CSV into PostgreSQL, in turns with psql's \\copy, and reads it back to Parquet.

It starts a server of its own, so PostgreSQL's programs must be on the PATH. Both loads must give the same rows, and so
must the Parquet file.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from datasets import tpch
from processes import HERE, timed
from workloads.first import LINEITEM

NOBODY = 65534  # PostgreSQL refuses to run as root
COLUMNS = ", ".join(f"{name} {kind}" for name, kind in LINEITEM.items())
FINGERPRINT = "select count(*), sum(hashtextextended(lineitem::text, 0)) from lineitem"


@contextmanager
def server(port: int) -> Iterator[str]:
    """Gives the URL of a new server with the default settings."""
    user = NOBODY if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command: str) -> None:
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8", "--locale", "C")
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgres://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--port", type=int, default=54329)
    args = parser.parse_args()

    data = tpch(args.scale)
    with server(args.port) as url, tempfile.TemporaryDirectory() as out:
        psql = ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", url, "-c"]

        def ours(pipeline: str, *params: str) -> list[str | Path]:
            flags = (f"--param={param}" for param in (f"url={url}", *params))
            return [args.binary, "run", HERE / "pipelines" / f"postgres_{pipeline}.yaml", *flags]

        def load(command: list[str | Path]) -> tuple[float, float]:
            empty = f"drop table if exists lineitem; create table lineitem ({COLUMNS}); checkpoint"
            subprocess.run([*psql, empty], check=True, stderr=subprocess.DEVNULL)
            seconds, peak, _ = timed(command)
            fingerprints.add(subprocess.check_output([*psql, FINGERPRINT]))
            return seconds, peak

        fingerprints: set[bytes] = set()
        copy: list[str | Path] = [*psql, rf"\copy lineitem from '{data}/lineitem.csv' (format csv, header)"]
        csv, parquet = (f"file={file}" for file in (data / "lineitem.csv", Path(out) / "lineitem.parquet"))
        rounds = [(load(copy), load(ours("load", csv)), timed(ours("dump", parquet))[:2]) for _ in range(args.runs)]
        load(ours("load", parquet))
    if len(fingerprints) != 1:
        sys.exit(f"the loads gave different rows: {fingerprints}")

    print(f"{'':20} {'seconds':>8} {'peak MB':>8}")
    for name, runs in zip(("psql's \\copy", "load", "read to Parquet"), zip(*rounds)):
        seconds, peaks = zip(*runs)
        print(f"{name:20} {statistics.median(seconds):8.2f} {max(peaks):8.0f}")


if __name__ == "__main__":
    main()
