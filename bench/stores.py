#!/usr/bin/env python3
"""Measures how well reads of many files overlap: gzipped CSV on all cores, and small Parquet files in a slow store.

Needs the packages in requirements.txt, and `minio` on PATH. The store and the relay that delays its requests listen
on loopback. Each pipeline sums up the telemetry's events, and must give DuckDB's rows.
"""

import argparse
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import workloads
from datasets import telemetry
from processes import CommandFailed, Usage, duckdb, execute
from workloads.model import Output, Table, Workload

LOOPBACK = "127.0.0.1"
KEY = "benchmark"
SECRET = "benchmark-secret"
REGION = "us-east-1"
METHODS = (b"GET /", b"HEAD /")
# Every column is used, so that none goes unread, and the output is small, so that the time is the read's.
VALUES = {column: f"max({column})" for column in ("ts", "tenant", "metric", "host", "region", "version")}
VALUES |= {"events": "count(*)", "total": "sum(value)"}
TOTALS = f"select service, {', '.join(f'{value} as {name}' for name, value in VALUES.items())} from events group by 1"
SMALL_FILES = Workload(
    "totals",
    "A few figures for each service.",
    "telemetry",
    [Table("events", "small/*.parquet")],
    steps=f"totals: {{aggregate: {{by: [service], values: {VALUES}}}}}",
    outputs=[Output("totals", TOTALS)],
)
GZIP_FILES = replace(SMALL_FILES, tables=workloads.find("gzip_files").tables)


class Relay:
    """Forwards connections to a port on loopback, and holds back each request that reads.

    A request is in flight from its arrival until the first byte of its answer.
    """

    def __init__(self, listener: socket.socket, target: int, delay: float) -> None:
        self.listener = listener
        self.target = target
        self.delay = delay
        self.lock = threading.Lock()
        self.waiting_clients: set[socket.socket] = set()
        self.requests = 0
        self.most_in_flight = 0

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection((LOOPBACK, self.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self.answer, args=[server, client], daemon=True).start()
            while data := client.recv(1 << 16):
                if data.startswith(METHODS):
                    with self.lock:
                        self.requests += 1
                        self.waiting_clients.add(client)
                        self.most_in_flight = max(self.most_in_flight, len(self.waiting_clients))
                    time.sleep(self.delay)
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer(self, server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 18):
                with self.lock:
                    self.waiting_clients.discard(client)
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay(target: int, delay: float) -> Iterator[Relay]:
    with socket.create_server((LOOPBACK, 0), backlog=1024) as listener:
        link = Relay(listener, target, delay)
        threading.Thread(target=link.accept, daemon=True).start()
        try:
            yield link
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def is_ready(port: int) -> bool:
    try:
        build_opener(ProxyHandler({})).open(f"http://{LOOPBACK}:{port}/minio/health/cluster", timeout=5).close()
    except OSError:
        return False
    return True


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Gives the store's port."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    environment = {**os.environ, **settings, "HOME": str(folder)}
    command = ["minio", "server", str(folder / "store"), "--address", f"{LOOPBACK}:{port}"]
    log = folder / "minio.log"
    with log.open("w") as printed, subprocess.Popen(command, env=environment, stdout=printed, stderr=printed) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{log.read_text()}\nMinIO did not start")
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def upload(folder: Path, port: int) -> None:
    """Copies the folder to `s3://lake/small`."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    from pyarrow.fs import S3FileSystem, copy_files

    endpoint = f"http://{LOOPBACK}:{port}"
    store = S3FileSystem(
        access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=endpoint, allow_bucket_creation=True
    )
    store.create_dir("lake")
    copy_files(str(folder), "lake/small", destination_filesystem=store)


def store_environment(port: int) -> dict[str, str]:
    """The user's own settings for AWS and for proxies are left out, so that every request goes to the relay."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return {name: value for name, value in own.items() if not name.lower().endswith("_proxy")} | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
    }


def digest(rows: str) -> str:
    return duckdb(f"select count(*), sum(hash(concat_ws('|', *columns(*)))) from ({rows})")


class Runner:
    def __init__(self, binary: str, data: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.expected = digest(f"with events as (from '{data}/events.parquet') {TOTALS}")

    def run(self, workload: Workload, data: str | Path, environment: Mapping[str, str] | None = None) -> Usage:
        pipeline = self.folder / "totals.yaml"
        pipeline.write_text(workload.pipeline())
        parameters = ["--param", f"data={data}", "--param", f"out={self.folder}"]
        usage = execute([self.binary, "run", pipeline, *parameters], 600, environment)
        if digest(f"from '{self.folder}/totals.parquet'") != self.expected:
            sys.exit(f"the totals of {data}/{workload.tables[0].path} differ from DuckDB's")
        return usage


def measure_gzip(runner: Runner, data: Path, runs: int) -> None:
    usages = [runner.run(GZIP_FILES, data) for _ in range(runs)]
    seconds = statistics.median(usage.seconds for usage in usages)
    busy = statistics.median(usage.cpu_seconds / usage.seconds for usage in usages)
    print(f"100 .csv.gz files: {seconds:.2f} s, with {busy:.2f} of {len(os.sched_getaffinity(0))} cores busy")


def measure_latency(runner: Runner, data: Path, runs: int, latency_ms: int) -> None:
    seconds: dict[int, list[float]] = {0: [], latency_ms: []}
    links: dict[int, list[Relay]] = {0: [], latency_ms: []}
    with minio(runner.folder) as port:
        upload(data / "small", port)
        for _ in range(runs):
            for latency in (0, latency_ms):
                with relay(port, latency / 1000) as link:
                    environment = store_environment(link.listener.getsockname()[1])
                    seconds[latency].append(runner.run(SMALL_FILES, "s3://lake", environment).seconds)
                    links[latency].append(link)
    medians = {latency: statistics.median(times) for latency, times in seconds.items()}
    for latency, median in medians.items():
        requests = max(link.requests for link in links[latency])
        in_flight = max(link.most_in_flight for link in links[latency])
        print(
            f"1,000 Parquet files at {latency} ms: {median:.2f} s, {requests} requests, at most {in_flight} in flight"
        )
    print(f"the latency adds {medians[latency_ms] - medians[0]:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="a release build of anabranch")
    parser.add_argument("--only", choices=["gzip", "latency"], help="take just this measurement")
    parser.add_argument("--latency", type=int, default=30, help="the milliseconds that each request is held back")
    parser.add_argument("--scale", default="1", help="1 is 5 million events; the numbers of files stay the same")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", default="/dev/shm", help="where the store's objects and the outputs go")
    args = parser.parse_args()
    if args.only != "gzip" and not shutil.which("minio"):
        parser.error("`minio` is not on PATH; scripts/test installs it, and `--only gzip` does without")

    data = telemetry(args.scale)
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        runner = Runner(args.binary, data, Path(folder).resolve())
        try:
            if args.only != "latency":
                measure_gzip(runner, data, args.runs)
            if args.only != "gzip":
                measure_latency(runner, data, args.runs, args.latency)
        except CommandFailed as failure:
            sys.exit(str(failure))


if __name__ == "__main__":
    main()
