"""Kills and freezes the processes of random workflows. Each must end, with each task landed once.

WORKFLOW_SEEDS=0..50 runs a longer campaign.
"""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

SEEDS = range(*map(int, os.environ.get("WORKFLOW_SEEDS", "0..2").split("..")))
BINARY = os.path.abspath(os.environ["ANABRANCH"])
FAULTS = {"locally": 25, "through the queue": 8}
# A worker that is frozen for longer loses its runs.
LEASE_SECONDS = 10
LOAD = {
    "params": {"mark": None},
    "steps": {
        "row": {"sql": "select $mark as mark", "from": []},
        "lake": {"write": {"table": "lake"}},
        "table": {"from": "row", "write": {"database": "db", "table": "loaded"}},
    },
}
# No target of this one remembers a run id, so only the workflow keeps it from counting twice.
COUNT = {
    "params": {"mark": None},
    "steps": {
        "old": {"read": "counts/${mark}.csv"},
        "new": {"derive": {"n": "n + 1"}},
        "saved": {"write": "counts/${mark}.csv"},
        "all": {"read": {"table": "total"}},
        "more": {"derive": {"n": "n + 1"}},
        "shared": {"write": {"table": "total", "mode": "overwrite"}},
    },
}


class Generator:
    """Writes a random workflow, and says which marks its tasks must leave."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.files = folder, random.Random(seed), 0

    def workflow(self, depth):
        name, tasks, marks, succeeding = f"w{self.files}.yaml", {}, [], []
        self.files += 1
        for number in range(self.random.randint(4, 6) - depth):
            task, own = self.task(f"t{number}", depth)
            task["after"] = self.random.sample(succeeding, min(len(succeeding), self.random.randint(0, 2)))
            branch = self.random.choice(["plain", "plain", "plain", "after a failure", "skipped"])
            if branch == "after a failure":
                tasks[f"f{number}"] = {"fail": "on purpose", "may_fail": True, "after": task["after"]}
                task["after"] = f"f{number}.failed"
            elif branch == "skipped":
                task["when"] = "$path = 'never'"
            tasks[f"t{number}"] = task
            if branch != "skipped":
                succeeding.append(f"t{number}")
                marks += own
        (self.folder / name).write_text(json.dumps({"params": {"path": "r"}, "tasks": tasks}))
        return name, marks

    def task(self, name, depth):
        kind = self.random.choice(["load", "count", "sql", *["nested"] * (2 - depth)])
        task, suffixes, mark = {}, [f"-{name}"], f"${{path}}-{name}"
        if self.random.random() < 0.5:
            # Every evaluation gives other rows, so a rerun that did not keep the first would land twice.
            query = "select value as n, uuid() as noise from range(3)"
            task = {"for_each": {"query": query}, "parallel": self.random.randint(1, 3)}
            suffixes, mark = [f"-{name}-{n}" for n in range(3)], f"{mark}-${{n}}"
        if kind == "nested":
            file, inner = self.workflow(depth + 1)
            marks = [(kind, suffix + rest) for suffix in suffixes for kind, rest in inner]
            return task | {"run": {"path": file, "params": {"path": mark}}}, marks
        if kind == "sql":
            text = f"$path || '-{name}'" + (" || '-' || $n" if task else "")
            task["sql"] = {"database": "db", "statements": [f"insert into noted select {text} from pg_sleep(0.05)"]}
        else:
            task["run"] = {"path": f"{kind}.yaml", "params": {"mark": mark}}
        return task, [(kind, suffix) for suffix in suffixes]


def children(pid):
    with suppress(OSError):
        return [int(word) for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return []


def strike(draw, pid, longest_freeze):
    kind = draw.choice(["kill", "kill", "freeze"])
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        if kind == "freeze":
            time.sleep(draw.choice([0.2, 1, longest_freeze]))
            os.kill(pid, signal.SIGCONT)
    return kind


def locally(start, draw, faults):
    """A second process with the same id often waits behind the first."""
    runs = []
    while not any(run.poll() == 0 for run in runs):
        assert all(run.poll() in (None, -signal.SIGKILL) for run in runs)
        runs = [run for run in runs if run.poll() is None]
        runs += [start("run", "-q", "w0.yaml", "--run-id", "night") for _ in range(draw.randint(1, 2) - len(runs))]
        time.sleep(draw.uniform(0.02, 0.15))
        if faults.total() < FAULTS["locally"] and runs[0].poll() is None:
            faults[strike(draw, runs[0].pid, 2)] += 1


def through_the_queue(start, draw, faults):
    assert start("job", "add", "night", "w0.yaml", "--memory", "128MB").wait() == 0
    workers = {}
    waiting = start("job", "run", "night", "--wait")
    while waiting.poll() is None:
        for name in "ab":
            if name not in workers or workers[name].poll() is not None:
                workers[name] = start("worker", "--name", name, "--slots", 2)
        time.sleep(draw.uniform(0.05, 0.5))
        busy = [[worker.pid, *children(worker.pid)] for worker in workers.values() if children(worker.pid)]
        if busy and faults.total() < FAULTS["through the queue"]:
            faults[strike(draw, draw.choice(draw.choice(busy)), LEASE_SECONDS + 4)] += 1
    assert waiting.returncode == 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lane", [locally, through_the_queue])
def test_each_task_lands_once(lane, seed, postgres, tmp_path):
    database = f"{lane.__name__}_{seed}"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"create database {database}")
    url = f"{postgres.rpartition('/')[0]}/{database}"
    marks = []
    for variant in range(100):
        _, marks = Generator(tmp_path, f"{seed}/{variant}").workflow(0)
        if 25 <= len(marks) <= 60 and len({kind for kind, _ in marks}) == 3:
            break
    expected = {kind: sorted(f"r{mark}" for own, mark in marks if own == kind) for kind in ("load", "count", "sql")}
    for name, content in {"load": LOAD, "count": COUNT, "anabranch": {"connections": {"db": url}}}.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(content))
    (tmp_path / "counts").mkdir()
    write_deltalake(tmp_path / "total", pa.table({"n": [0]}))
    for mark in expected["count"]:
        (tmp_path / f"counts/{mark}.csv").write_text("n\n0\n")
    deadline, faults = time.monotonic() + 900, Counter()

    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as db:
        db.execute("create table noted (mark text)")
        variables = {**os.environ, "ANABRANCH_STATE": url if seed % 2 else str(tmp_path / "state.db")}

        class Draw(random.Random):
            def uniform(self, least, most):
                assert time.monotonic() < deadline, "the workflow hangs"
                return super().uniform(least, most)

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen([BINARY, *map(str, arguments)], cwd=tmp_path, env=variables))
            stack.callback(process.kill)
            return process

        lane(start, Draw(seed), faults)

        assert sorted(mark for (mark,) in db.execute("select mark from noted")) == expected["sql"]
        assert sorted(mark for (mark,) in db.execute("select mark from loaded")) == expected["load"]
    assert sorted(DeltaTable(tmp_path / "lake").to_pyarrow_table()["mark"].to_pylist()) == expected["load"]
    assert {file.stem: file.read_text() for file in tmp_path.glob("counts/*.csv")} == dict.fromkeys(
        expected["count"], "n\n1\n"
    )
    assert DeltaTable(tmp_path / "total").to_pyarrow_table()["n"].to_pylist() == [len(expected["count"])]
    assert faults.total() > 0
    print(f"\ncampaign: {lane.__name__} seed {seed}: {len(marks)} landings, {dict(faults)}")
