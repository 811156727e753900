"""A cluster's executors are killed, frozen, drained and cut off. DuckDB and delta-rs check every row.

CLUSTER_RUNS makes the campaign longer, and CLUSTER_SEED gives another.
"""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import duckdb
import pytest
from deltalake import DeltaTable

RUNS = int(os.environ.get("CLUSTER_RUNS", "12"))
SEED = int(os.environ.get("CLUSTER_SEED", "0"))
ROWS = int(os.environ.get("CLUSTER_ROWS", "20000"))
HUNG = 180
PIPELINE = """
params: {round: 0, effort: 1}
steps:
  events: {read: events.csv}
  marked: {derive: {round: $round}}
  spread: {partition: {method: hash, by: [shop], partitions: 6}}
  slow: {filter: "levenshtein(repeat(id::text, $effort), 'abcdefgh') > 0"}
  appended: {write: {table: appended, time: {column: at, chunk: day}}}
  parts: {from: slow, write: {path: parts/, mode: append}}
  totals: {from: slow, aggregate: {by: [shop], values: {total: sum(id), round: max(round)}}}
  upserted: {write: {table: upserted, mode: upsert, key: shop}}
  both: {from: [marked, totals], join: {on: [shop, round]}}
  ordered: {sort: [total, id]}
  out: {write: out.parquet}
"""


def eventually(found):
    deadline = time.monotonic() + HUNG
    while not (result := found()):
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.02)
    return result


class Site:
    """A folder that all processes share, and the processes, which end with the test."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.rounds = folder, stack, 0
        self.binary = os.path.abspath(os.environ["ANABRANCH"])
        (folder / "pipeline.yaml").write_text(PIPELINE)
        self.db = duckdb.connect()
        self.db.sql(f"""
            create table events as
            select range as id, range * 7919 % 101 as shop, date '2026-03-01' + (range % 3)::int as "at" from range({ROWS})""")
        self.db.sql(f"copy events to '{folder}/events.csv'")

    def spawn(self, *command, **options):
        child = self.stack.enter_context(
            subprocess.Popen(list(map(str, command)), cwd=self.folder, text=True, **options)
        )
        self.stack.callback(child.kill)
        return child

    def scheduler(self, listen, *flags, host=()):
        child = self.spawn(
            *host, self.binary, "cluster", "scheduler", "--listen", listen, *flags, stdout=subprocess.PIPE
        )
        self.address, self.host = child.stdout.readline().split()[-1], host

    def executor(self, name, *flags, host=()):
        flags = ["--scheduler", self.address, "--name", name, "--threads", 1, "--work-dir", f"work/{name}", *flags]
        return self.spawn(*host, self.binary, "cluster", "executor", *flags)

    def status(self):
        command = [*self.host, self.binary, "cluster", "status", "--json", "--scheduler", self.address]
        return json.loads(subprocess.check_output(command))["executors"]

    def wait_until_ready(self, count):
        eventually(lambda: [executor["health"] for executor in self.status()] == ["ready"] * count)

    def start_run(self, *flags):
        flags = ["--cluster", self.address, "--report", "report.json", "--batch-size", max(100, ROWS // 200), *flags]
        command = [*self.host, self.binary, "run", "-q", "pipeline.yaml", "-p", f"round={self.rounds}", *flags]
        return self.spawn(*command, stderr=subprocess.PIPE)

    def check_run(self, client):
        """The run must succeed, and leave each target with exactly the rows of the runs so far. Returns its warnings."""
        errors = client.communicate(timeout=HUNG)[1]
        assert client.returncode == 0, errors
        last, self.rounds = self.rounds, self.rounds + 1
        for name in ("appended", "upserted"):
            self.db.register(name, DeltaTable(self.folder / name).to_pyarrow_dataset().to_table())
        every_round = f"select events.*, range from events, range({self.rounds})"
        totals = f"select shop, sum(id) as total, {last} as round from events group by shop"
        joined = f"""select row_number() over (order by total, id) - 1, id, shop, "at", round, total
                     from events join ({totals}) using (shop)"""
        for ours, theirs in [
            ("from appended", every_round),
            (f"from '{self.folder}/parts/*.parquet'", every_round),
            ("from upserted", totals),
            (f"select file_row_number, * from '{self.folder}/out.parquet'", joined),
        ]:
            difference = f"(({ours}) except all ({theirs})) union all (({theirs}) except all ({ours}))"
            assert self.db.sql(f"{difference} limit 3").fetchall() == [], ours
        assert not list(self.folder.glob(".anabranch-*"))
        return json.loads((self.folder / "report.json").read_text())["warnings"]

    def wait_until_clear(self):
        eventually(lambda: not any(files for _, _, files in os.walk(self.folder / "work")))


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


def test_no_fault_changes_a_row(site):
    chance = random.Random(SEED)
    site.scheduler("127.0.0.1:0")
    executors = {name: site.executor(name) for name in ("a", "b", "c")}
    site.wait_until_ready(3)
    started = time.monotonic()
    client = site.start_run()
    client.wait(HUNG)
    usual, tally = time.monotonic() - started, Counter()
    assert site.check_run(client) == []

    for _ in range(RUNS):
        client = site.start_run()
        victims = chance.sample(sorted(executors), chance.choice([1, 1, 2, 3]))
        for name in victims:
            time.sleep(chance.uniform(0, usual / len(victims)))
            fault = chance.choice(["kill", "kill", "pause", "freeze", "drain"])
            tally[fault] += 1
            if fault in ("pause", "freeze"):
                executors[name].send_signal(signal.SIGSTOP)
                # A freeze ends about when the scheduler gives up, a little before or after.
                time.sleep(chance.uniform(0, 2) if fault == "pause" else chance.uniform(5.5, 8.5))
                executors[name].send_signal(signal.SIGCONT)
            else:
                executors[name].send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
                assert executors[name].wait(HUNG) == (-signal.SIGKILL if fault == "kill" else 0)
                executors[name] = site.executor(name)
        tally["attempts given up"] += len(site.check_run(client))
        site.wait_until_ready(3)
    site.wait_until_clear()
    print(f"{RUNS} runs of {usual:.1f} s: {dict(tally)}")
    assert tally["attempts given up"] >= RUNS // 4


class Network:
    """Hosts in network namespaces, with a cable each to a switch. All of it is inside a user namespace of its own."""

    def __init__(self, site):
        self.site = site
        self.switch, _ = self.namespace("unshare", "--map-root-user", "--net")
        self.ip(self.switch, "link add switch up type bridge")

    def namespace(self, *unshare):
        holder = self.site.spawn(*unshare, "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert holder.stdout.readline(), "namespaces cannot be made here"
        return ("nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"), holder.pid

    def ip(self, host, *commands):
        subprocess.run([*host, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def host(self, number):
        """Returns the start of a command that runs on the host at 10.0.0.NUMBER."""
        host, pid = self.namespace(*self.switch, "unshare", "--net")
        self.ip(self.switch, f"link add cable{number} up master switch type veth peer name eth0 netns {pid}")
        self.ip(host, "link set lo up", f"address add 10.0.0.{number}/24 dev eth0", "link set eth0 up")
        return host


@pytest.mark.parametrize("link", ["to the switch", "between the executors"])
def test_a_link_is_cut_in_the_middle_of_a_run(site, link):
    network = Network(site)
    hosts = {number: network.host(number) for number in (1, 2, 3)}
    site.scheduler("10.0.0.1:50050", host=hosts[1])
    site.executor("a", host=hosts[2])
    site.executor("b", "--listen", "0.0.0.0:50051", host=hosts[3])
    site.wait_until_ready(2)
    assert [executor["address"].split(":")[0] for executor in site.status()] == ["10.0.0.2", "10.0.0.3"]
    assert site.check_run(site.start_run()) == []

    client = site.start_run("-p", "effort=200")
    eventually(lambda: all([task["stage"] for task in executor["tasks"]] == [2] for executor in site.status()))
    if link == "to the switch":
        network.ip(network.switch, "link set cable3 nomaster")
    else:
        network.ip(network.switch, *(f"link set cable{n} type bridge_slave isolated on" for n in (2, 3)))
    warnings = site.check_run(client)
    if link == "to the switch":
        # The scheduler and the other executor both wait for `b`, and either may give up first.
        assert "worker `b` was lost" in warnings[0] or "could not get the rows of worker `b`" in warnings[0]
        eventually(lambda: [executor["name"] for executor in site.status()] == ["a"])
    else:
        assert "could not get the rows" in warnings[0]

    network.ip(network.switch, "link set cable3 master switch", "link set cable3 type bridge_slave isolated off")
    site.wait_until_ready(2)
    assert site.check_run(site.start_run()) == []
    site.wait_until_clear()


def test_a_server_beyond_loopback_needs_its_token_and_warns_of_plain_text(site):
    network = Network(site)
    here, there = network.host(1), network.host(2)
    serve = [site.binary, "serve", "--listen", "0.0.0.0:8420", "--no-worker", "--state", "state.db"]
    server = site.spawn(*here, *serve, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert server.stdout.readline() == "the web UI is at http://127.0.0.1:8420\n"
    assert "--tls-cert" in server.stderr.readline()
    token = server.stdout.readline().strip().partition("#token=")[2]
    curl = [*there, "curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "10.0.0.1:8420/api/jobs"]
    assert subprocess.check_output(curl) == b"401"
    assert subprocess.check_output([*curl, "-H", f"Authorization: Bearer {token}"]) == b"200"


def test_an_executor_must_see_the_targets(site):
    (site.folder / "own").mkdir()
    (site.folder / "pipeline.yaml").write_text(
        "params: {round: 0}\nsteps: {a: {read: events.csv}, b: {write: own/b.csv}}"
    )
    site.scheduler("127.0.0.1:0")
    apart = ("unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none own && exec "$@"', "sh")
    site.executor("apart", host=apart)
    site.wait_until_ready(1)
    error = site.start_run().communicate(timeout=HUNG)[1]
    assert all(part in error for part in ("`own/b.csv`", "not shared", "(on worker `apart`)")), error
    assert not list((site.folder / "own").iterdir())
