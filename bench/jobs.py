#!/usr/bin/env python3
"""Measures how soon an idle worker starts a queued run, and how long listings take, without and with many past runs.

PostgreSQL's programs must be on the PATH.
"""

import argparse
import json
import os
import random
import secrets
import sqlite3
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from postgres import server

PAST = """
create temporary table past as with recursive n (i) as (select 1 union all select i + 1 from n where i < {runs}) select i from n;
insert into runs (id, number, job, status, cause, params, run_start, run_end, queued, due, ended, expires, attempts)
select 'past-' || i, 1000 + i, 'gated', 'succeeded', 'manual', '{{}}', i, i, i, i, i, 9000000000000, 1 from past;
insert into attempts (run, number, worker, memory, started, ended, outcome, report, graph, text, log)
select id, 1, worker, memory, started, attempts.ended, outcome, report, graph, text, log
from runs, (select * from attempts limit 1) as attempts where id like 'past-%';
"""
LISTINGS = ["jobs", "runs", "runs?job=gated&status=failed", "queue"]
TOKEN = secrets.token_hex(16)


def call(url: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json", "authorization": f"Bearer {TOKEN}"}
    request = urllib.request.Request(url, data, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started) * 1000


def start_one(api: str, gate: Path) -> float:
    """From the request until the run's process has opened its source, which is a pipe."""
    time.sleep(random.random() / 5)
    started = time.perf_counter()
    run = call(f"{api}/jobs/gated/runs", {})["id"]
    with gate.open("w") as pipe:
        taken = (time.perf_counter() - started) * 1000
        pipe.write("n\n1\n")
    while (status := call(f"{api}/runs/{run}")["status"]) == "running":
        time.sleep(0.01)
    if status != "succeeded":
        raise SystemExit(f"the run {run} is {status}")
    return taken


def measure(name: str, state: str, execute: Callable[[str], object], folder: Path, args: argparse.Namespace) -> None:
    command = [args.binary, "serve", "--listen", "127.0.0.1:0", "--state", state]
    variables = {**os.environ, "ANABRANCH_TOKEN": TOKEN}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as serve:
        try:
            api = (serve.stdout.readline() if serve.stdout else "").split()[-1] + "/api"
            call(f"{api}/jobs?check=false", {"name": "gated", "pipeline": str(folder / "gated.yaml")})
            for past in (0, args.past):
                if past:
                    execute(PAST.format(runs=past))
                starts = [start_one(api, folder / "gate.csv") for _ in range(args.runs)]
                lists = [[milliseconds(call, f"{api}/{path}") for _ in range(args.runs)] for path in LISTINGS]
                medians = [statistics.median(times) for times in (starts, *lists)]
                print(f"{name:10} {past:9} {medians[0]:8.0f} {max(medians[1:]):16.1f}", flush=True)
        finally:
            serve.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--runs", type=int, default=31)
    parser.add_argument("--past", type=int, default=100_000)
    parser.add_argument("--port", type=int, default=54329)
    args = parser.parse_args()

    print(f"{'state':10} {'past runs':>9} {'start ms':>8} {'slowest list ms':>16}")
    with tempfile.TemporaryDirectory() as name, server(args.port) as url:
        folder = Path(name)
        os.mkfifo(folder / "gate.csv")
        (folder / "gated.yaml").write_text("steps: {in: {read: gate.csv}, out: {write: out.csv}}")
        file = str(folder / "state.db")
        measure("SQLite", file, lambda sql: sqlite3.connect(file).executescript(sql), folder, args)
        # A history that had grown run by run would have been analysed by the autovacuum.
        psql = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", url, "-c", "set search_path = anabranch", "-c"]
        measure("PostgreSQL", url, lambda sql: subprocess.check_call([*psql, f"{sql} analyze"]), folder, args)


if __name__ == "__main__":
    main()
