"""A second user of the machine gets nothing from a default `serve` or `cluster local`. It needs root, to be both users."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

OWNER, STRANGER = 61001, 61002
SECRET = "the-owners-own-row"
HUNG = 180


class User:
    """A system user with a home that others may enter, as many systems make it, and no settings."""

    def __init__(self, uid, machine, stack):
        self.uid, self.stack, self.home = uid, stack, machine / str(uid)
        self.home.mkdir()
        self.home.chmod(0o755)
        os.chown(self.home, uid, uid)
        self.variables = {"HOME": str(self.home), "PATH": f"{machine}:/usr/bin:/bin", "TMPDIR": str(machine / "tmp")}

    def start(self, script):
        who = {"user": self.uid, "group": self.uid, "extra_groups": [], "umask": 0o022}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        child = subprocess.Popen(["bash", "-c", script], cwd=self.home, env=self.variables, **who, **pipes)
        self.stack.enter_context(child)
        self.stack.callback(child.kill)
        return child

    def printed(self, script):
        child = self.start(script)
        out, errors = child.communicate(timeout=HUNG)
        assert child.returncode == 0, errors
        return out.strip()

    def refused(self, script):
        child = self.start(script)
        out, errors = child.communicate(timeout=HUNG)
        assert child.returncode != 0 and out == "", out + errors
        return errors

    def status(self, url, flags=""):
        return self.printed(f"curl -s -o /dev/null -w '%{{http_code}}' {flags} {url} || true")

    def readable_files(self, *folders):
        return self.printed(f"find {' '.join(map(str, folders))} -type f -readable || true").split()


@pytest.fixture
def users():
    assert os.geteuid() == 0, "run this check as root"
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        machine = Path(name)
        machine.chmod(0o755)
        (machine / "tmp").mkdir()
        (machine / "tmp").chmod(0o1777)
        # The build folder may be closed to other users.
        try:
            os.link(os.environ["ANABRANCH"], machine / "anabranch")
        except OSError:
            shutil.copy(os.environ["ANABRANCH"], machine / "anabranch")
        owner, stranger = User(OWNER, machine, stack), User(STRANGER, machine, stack)
        owner.printed(f"umask 077; printf 'word\\n{SECRET}\\n' >private.csv")
        steps = {"in": {"read": f"{owner.home}/private.csv"}, "out": {"write": f"{machine}/tmp/copy.csv"}}
        (machine / "copy.yaml").write_text(json.dumps({"steps": steps}))
        (machine / "copy.yaml").chmod(0o644)
        yield owner, stranger, machine


def test_a_default_server(users):
    owner, stranger, machine = users
    url = owner.start("exec anabranch serve --listen 127.0.0.1:0").stdout.readline().split()[-1]
    add = f"""--json '{{"name": "copy", "pipeline": "{machine}/copy.yaml"}}'"""
    own_token = '-H "Authorization: Bearer $(anabranch job token)"'
    for flags in ("", own_token):
        assert stranger.status(f"{url}/api/jobs", f"{add} {flags}") == "401"
        assert {stranger.status(url + path, flags) for path in ("/api/jobs", "/api/runs", "/metrics")} == {"401"}
    state = owner.home / ".local/state/anabranch/state.db"
    for command in ("token", "list", f"add copy {machine}/copy.yaml --no-check"):
        assert "Permission denied" in stranger.refused(f"anabranch job {command} --state {state}")
    assert owner.printed("anabranch job list --json") == "[]"

    assert owner.status(f"{url}/api/jobs", f"{add} {own_token}") == "201"
    assert stranger.status(f"{url}/api/jobs/copy/runs", "--json {}") == "401"
    assert stranger.readable_files(owner.home, machine / "tmp") == []
    owner.printed("anabranch job run copy --wait")
    assert SECRET in (machine / "tmp/copy.csv").read_text()


def test_a_state_that_was_left_open(users):
    owner, stranger, _ = users
    state = owner.home / "state.db"
    owner.printed("anabranch job list --state state.db; chmod 644 state.db")
    assert str(state) in stranger.readable_files(owner.home)
    stranger.refused(f"anabranch job token --state {state}")
    owner.start("exec anabranch serve --listen 127.0.0.1:0 --state state.db").stdout.readline()
    assert stranger.readable_files(owner.home) == []


def test_a_default_cluster(users):
    owner, stranger, machine = users
    scheduler = owner.start("exec anabranch cluster local --listen 127.0.0.1:0").stdout.readline().split()[-1]
    status = f"anabranch cluster status --json --scheduler {scheduler}"
    run = f"anabranch run {machine}/copy.yaml --cluster {scheduler}"
    assert "there is no cluster key" in stranger.refused(run)
    stranger.printed("anabranch cluster key")
    for command in (run, status, f"anabranch cluster executor --scheduler {scheduler}"):
        assert "does not have the cluster key" in stranger.refused(command)
    assert "cannot be read" in stranger.refused(f"ANABRANCH_CLUSTER_KEY={owner.printed('anabranch cluster key')} {run}")

    executors = json.loads(owner.printed(status))["executors"]
    with_key = '--insecure --cert "$(anabranch cluster key)"'
    for address in (scheduler, *(executor["address"] for executor in executors)):
        assert owner.status(f"https://{address}", with_key) == "200"
        assert stranger.status(f"https://{address}", with_key) == "000"
        assert stranger.status(f"https://{address}", "--insecure") == "000"
        assert stranger.status(f"http://{address}", "--http2-prior-knowledge") == "000"
    assert stranger.readable_files(owner.home, machine / "tmp") == []
    owner.printed(run)
    assert SECRET in (machine / "tmp/copy.csv").read_text()


def test_shuffled_rows(users):
    owner, stranger, machine = users
    scheduler = owner.start("exec anabranch cluster local --listen 127.0.0.1:0").stdout.readline().split()[-1]
    steps = {
        "in": {"read": "numbers.csv"},
        "spread": {"partition": {"method": "mod", "by": ["id"], "partitions": 2}},
        "endless": {"filter": "levenshtein(repeat(id::text, 100000), 'abcdefgh') > 0"},
        "out": {"write": "out.csv"},
    }
    (owner.home / "slow.yaml").write_text(json.dumps({"steps": steps}))
    owner.printed("(echo id; seq 2000) >numbers.csv")
    client = owner.start(f"exec anabranch run slow.yaml --batch-size 4 --cluster {scheduler}")
    deadline = time.monotonic() + HUNG
    while not owner.readable_files(machine / "tmp"):
        assert client.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    assert stranger.readable_files(machine / "tmp") == []


def test_a_client_does_not_trust_another_users_scheduler_or_key(users):
    owner, stranger, machine = users
    scheduler = stranger.start("exec anabranch cluster local --listen 127.0.0.1:0").stdout.readline().split()[-1]
    run = f"anabranch run {machine}/copy.yaml --cluster {scheduler}"
    owner.printed("anabranch cluster key")
    assert "does not have the cluster key" in owner.refused(run)
    stranger.printed('install -m 644 "$(anabranch cluster key)" left.key')
    assert "belongs to another user" in owner.refused(f"ANABRANCH_CLUSTER_KEY={stranger.home}/left.key {run}")

    # This is how a container is given a key.
    os.chown(stranger.home / "left.key", 0, OWNER)
    (stranger.home / "left.key").chmod(0o640)
    owner.printed(f"anabranch cluster status --scheduler {scheduler} --key {stranger.home}/left.key")
