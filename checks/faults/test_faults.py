"""Batches go to every kind of target, locally, on a cluster and through the queue, while faults strike at random.

FAULTS makes the campaign longer, FAULT_LANES runs more of each kind side by side, and FAULT_SEED gives another.
"""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event

from lanes import Cluster, Local, Queue
from servers import Servers
from targets import TARGETS, expected, found, steps

FAULTS = int(os.environ.get("FAULTS", "15"))
LANES = int(os.environ.get("FAULT_LANES", "1"))
SEED = int(os.environ.get("FAULT_SEED", "0"))
HUNG = 300
MOST_FAULTS_IN_A_BATCH = 3


class Campaign:
    def __init__(self, lane, servers):
        self.lane, self.servers, self.tally = lane, servers, Counter()
        self.chance = random.Random(f"{SEED} {lane.folder.name}")
        self.batches = defaultdict(list)
        # By the number of targets, the least time that a run has taken, which is the span in which faults strike.
        self.spans = {}

    def note(self, text):
        print(f"== {text}", file=self.lane.log, flush=True)

    def load(self, batch, targets, faults):
        """Runs the batch until it has landed. A run that meets no fault must succeed."""
        lane, deadline = self.lane, time.monotonic() + HUNG
        (lane.folder / "load.yaml").write_text(json.dumps({"steps": steps(lane.folder.name, batch, targets)}))
        while True:
            while not lane.is_ready():
                assert time.monotonic() < deadline, "it hangs"
                lane.revive()
                time.sleep(0.1)
            self.note(f"batch {batch} to {targets}")
            run, started, is_struck = lane.start_run(batch), time.monotonic(), False
            while faults and not has_ended(run, self.chance.uniform(0, self.spans[len(targets)])):
                is_struck, faults = True, faults - 1
                self.strike(run, targets)
            while not has_ended(run, 0.1):
                assert time.monotonic() < deadline, "it hangs"
                lane.revive()
            if run.returncode == 0:
                break
            assert is_struck and lane.needs_reruns and run.returncode in (1, -signal.SIGKILL), "a run has failed"
            self.check_whole(batch, targets)
            self.tally["reruns"] += 1
        self.spans[len(targets)] = min(self.spans.get(len(targets), HUNG), time.monotonic() - started)
        self.tally["batches"] += 1
        for name in targets:
            self.batches[name].append(batch)
            self.check(name)

    def check(self, name):
        assert found(name, self.lane.folder, self.lane.disk, self.servers) == expected(name, self.batches[name]), name

    def check_whole(self, batch, targets):
        """A failed run leaves each target old or new. A folder in a bucket makes no such promise."""
        for name in [name for name in targets if self.batches[name] and name != "s3_folder"]:
            either = [expected(name, self.batches[name] + more) for more in ([], [batch])]
            assert found(name, self.lane.folder, self.lane.disk, self.servers) in either, name

    def strike(self, run, targets):
        """A fault counts only if it has found a process, a connection or a request, or a run that uses the disk."""
        lane, chance = self.lane, self.chance
        places = {TARGETS[name][0] for name in targets}
        links = sorted(lane.links.keys() & (places | {"scheduler"}))
        kinds = ["kill", "freeze"] + ["full disk"] * ("disk" in places) + ["cut"] * bool(links)
        kind, seconds = chance.choice(kinds + ["S3 error"] * ("s3" in places)), chance.choice([0.05, 0.3, 1.5])
        self.note(f"{kind} for {seconds} s")
        if kind == "full disk":
            ballast, has_hit = lane.fill_disk(chance.choice([0, 4096, 20_000, 100_000])), run.poll() is None
            time.sleep(seconds)
            ballast.unlink()
        elif kind == "cut":
            has_hit = lane.links[chance.choice(links)].inject("cut", seconds)
        elif kind == "S3 error":
            has_hit = lane.links["s3"].inject(chance.choice(["refuse", "lose"]), seconds)
        else:
            has_hit = self.stop(lane.victims(run), kind, chance.choice([seconds, 12]))
        self.tally[kind] += has_hit

    def stop(self, victims, kind, seconds):
        with suppress(ProcessLookupError, IndexError):
            victim = os.pidfd_open(self.chance.choice(victims))
            try:
                signal.pidfd_send_signal(victim, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
                if kind == "freeze":
                    time.sleep(seconds)
                    with suppress(ProcessLookupError):
                        signal.pidfd_send_signal(victim, signal.SIGCONT)
            finally:
                os.close(victim)
            return True
        return False

    def faults(self):
        return self.tally.total() - self.tally["batches"] - self.tally["reruns"]

    def go(self, faults, is_over):
        sizes, batch = [len(TARGETS), 3, 1], 0
        while self.faults() < faults and not is_over.is_set():
            # The first batches show how long a run takes.
            size = sizes[batch] if batch < len(sizes) else self.chance.choice(sizes)
            strikes = self.chance.randint(1, MOST_FAULTS_IN_A_BATCH) if size in self.spans else 0
            self.load(batch, self.chance.sample(sorted(TARGETS), size), strikes)
            batch += 1
        for name in TARGETS:
            self.check(name)


def has_ended(run, seconds):
    with suppress(subprocess.TimeoutExpired):
        run.wait(seconds)
    return run.returncode is not None


def test_no_fault_loses_doubles_or_changes_a_row(tmp_path):
    kinds, is_over = [Local, Cluster, Queue] * LANES, Event()

    def drive(number):
        folder = tmp_path / f"{kinds[number].__name__.lower()}{number}"
        with ExitStack() as stack:
            campaign = Campaign(kinds[number](folder, servers, stack), servers)
            try:
                campaign.go(FAULTS / len(kinds), is_over)
            except Exception:
                is_over.set()
                print(folder.name, (folder / "log").read_text()[-4000:])
                raise
            return campaign.tally

    with ExitStack() as stack, ThreadPoolExecutor(len(kinds)) as threads:
        servers = Servers(stack)
        tallies = list(threads.map(drive, range(len(kinds))))
    for kind in dict.fromkeys(kinds):
        print(kind.__name__, dict(sum((tally for tally, its in zip(tallies, kinds) if its is kind), Counter())))
