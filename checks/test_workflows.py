"""Workflows beside real servers: SMTP, HTTP, and the queue with its workers."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema
import psycopg
import pytest
import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from deltalake import DeltaTable
from servers import Servers, free_port

ROOT = Path(__file__).parent.parent
APPEND = {
    "params": {"n": 0},
    "steps": {"row": {"sql": "select $n as n", "from": []}, "saved": {"write": {"table": "lake"}}},
}
GATED = {"steps": {"row": {"sql": "select 1 as n", "from": []}, "saved": {"write": "gate.csv"}}}


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Project:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack

    def write(self, **files):
        for name, content in files.items():
            (self.folder / f"{name}.yaml").write_text(json.dumps(content))

    def start(self, *arguments, **options):
        command = [os.environ["ANABRANCH"], *map(str, arguments)]
        process = self.stack.enter_context(subprocess.Popen(command, cwd=self.folder, text=True, **options))
        self.stack.callback(process.kill)
        return process

    def call(self, *arguments, status=0):
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        printed = process.communicate(timeout=180)[0]
        assert process.returncode == status, printed
        return printed

    def runs(self, *flags):
        return json.loads(self.call("job", "runs", "--json", *flags))

    def landed(self):
        return sorted(DeltaTable(self.folder / "lake").to_pyarrow_table()["n"].to_pylist())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_STATE", str(tmp_path / "state.db"))
    with ExitStack() as stack:
        yield Project(tmp_path, stack)


def test_a_failure_branch_sends_mail(project, monkeypatch):
    received = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(envelope)
            return "250 OK"

    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"etl", b"p@ss word"))

    options = {"authenticator": authenticate, "auth_required": True, "auth_require_tls": False}
    server = Controller(Inbox(), hostname="127.0.0.1", port=free_port(), **options)
    server.start()
    project.stack.callback(server.stop)
    monkeypatch.setenv("MAIL_PASSWORD", "p@ss word")
    url = f"smtp://etl:${{env.MAIL_PASSWORD:url}}@127.0.0.1:{server.port}?from=etl@example.com"
    (project.folder / "rejects.csv").write_text("id\n7\n")
    mail = {"to": "a@example.com, b@example.com", "subject": "${failed_tasks}: ${note}", "attachments": "*.csv"}
    tasks = {"facts": {"run": "missing.yaml"}, "alert": {"after": "facts.failed", "mail": mail}}
    project.write(anabranch={"connections": {"mail": url}}, night={"params": {"note": ""}, "tasks": tasks})

    printed = project.call("run", "night.yaml", "--param", "note=größer\r\nBcc: c@example.com", status=1)

    [envelope] = received
    message = message_from_bytes(envelope.content, policy=policy.default)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("etl@example.com", ["a@example.com", "b@example.com"])
    assert (message["subject"].split(), message["bcc"]) == (["facts:", "größer", "Bcc:", "c@example.com"], None)
    assert "missing.yaml: No such file" in message.get_body().get_content()
    assert [(part.get_filename(), part.get_content().split()) for part in message.iter_attachments()] == [
        ("rejects.csv", [b"id", b"7"])
    ]
    assert "ss word" not in printed


def test_a_request_keeps_values_as_text_and_its_key_on_a_retry(project):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append((self.path, self.headers["idempotency-key"], body))
            self.send_response(503 if len(requests) == 1 else 200)
            self.end_headers()
            self.wfile.write(b"done")

    server = project.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever).start()
    project.stack.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/shops/${{shop}}?q=${{shop}}"
    request = {"url": url, "body": {"shop": "${shop}", "sizes": ["${n}", True]}, "output": "answer.txt"}
    project.write(w={"params": {"shop": 'a/b&"c', "n": 1}, "tasks": {"post": {"http": request, "retries": 1}}})

    project.call("run", "w.yaml")

    first, second = requests
    assert first == second and first[1]
    assert first[::2] == ("/shops/a%2Fb%26%22c?q=a%2Fb%26%22c", {"shop": 'a/b&"c', "sizes": [1, True]})
    assert (project.folder / "answer.txt").read_text() == "done"


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_tasks_programs_end_with_the_run(project, sent):
    script = "test -e pid && exit; sleep 600 & echo $! > draft; mv draft pid; wait"
    tasks = {"slow": {"shell": ["sh", "-c", script]}, "alert": {"after": "slow.failed", "shell": ["touch", "alerted"]}}
    project.write(w={"tasks": tasks})
    run = project.start("run", "w.yaml", "--run-id", "one")
    until((project.folder / "pid").exists)
    run.send_signal(sent)
    run.wait()
    until(lambda: not is_alive(int((project.folder / "pid").read_text())))
    assert not (project.folder / "alerted").exists()

    project.call("run", "w.yaml", "--run-id", "one", "--report", "report.json")
    report = json.loads((project.folder / "report.json").read_text())
    assert not report["tasks"][0]["lands_once"] and "done twice" in report["warnings"][0]


def test_the_schema_takes_the_manuals_workflow_and_refuses_a_second_action(anabranch):
    schema = json.loads(anabranch("schema"))
    blocks = (ROOT / "docs/workflows.md").read_text().split("```yaml\n")
    for text in [blocks[2].partition("```")[0], (ROOT / "examples/replicate/replicate.yaml").read_text()]:
        jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tasks": {"a": {"log": "x", "fail": "y"}}}, schema)


def test_waiting_workflows_hold_no_slot(project):
    loop = {"for_each": {"values": [{"n": 1}, {"n": 2}]}, "parallel": 2}
    inner = {"tasks": {"each": {**loop, "run": {"path": "append.yaml", "params": {"n": "${n}"}}}}}
    project.write(append=APPEND, inner=inner, outer={"tasks": {"nested": {"run": "inner.yaml"}}})
    project.call("job", "add", "night", "outer.yaml")
    waiting = [project.start("job", "run", "night", "--wait") for _ in range(3)]
    project.start("worker", "--slots", 1, "--memory", "512MB")

    assert [process.wait(timeout=120) for process in waiting] == [0, 0, 0]
    assert project.landed() == [1, 1, 1, 2, 2, 2]
    assert len(project.runs()) == 3
    assert sorted(run["label"] for run in project.runs("--parent", "night")) == ["nested/each[1]", "nested/each[2]"]


def test_a_task_is_placed_by_its_own_memory_and_moves_when_its_worker_dies(project):
    os.mkfifo(project.folder / "gate.csv")
    project.write(gated=GATED, w={"tasks": {"large": {"run": {"path": "gated.yaml", "memory": "3GB"}}}})
    project.call("job", "add", "night", "w.yaml")
    project.start("worker", "--name", "small", "--memory", "1GB")
    waiting = project.start("job", "run", "night", "--wait")
    until(project.runs)
    assert "needs 3.0 GB" in until(lambda: project.runs("--parent", "night"))[0]["reason"]

    doomed = project.start("worker", "--name", "doomed", "--memory", "4GB")
    until(lambda: project.runs("--parent", "night", "--status", "running"))
    doomed.kill()
    project.start("worker", "--name", "spare", "--memory", "4GB")
    until(lambda: len(project.runs("--parent", "night")[0]["attempts"]) == 2)

    assert (project.folder / "gate.csv").read_text() == "n\n1\n"
    assert waiting.wait(timeout=60) == 0
    assert [attempt["worker"] for attempt in project.runs("--parent", "night")[0]["attempts"]] == ["doomed", "spare"]
    assert [attempt["worker"] for attempt in project.runs()[0]["attempts"]] == ["small"]


def test_a_resumed_script_has_its_session_again(project, postgres):
    statements = ["create schema own", "set search_path = own", "create table made as select * from public.later"]
    project.write(w={"tasks": {"s": {"sql": {"database": postgres, "transaction": False, "statements": statements}}}})
    project.call("run", "w.yaml", "--run-id", "one", status=1)
    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute("create table later as select 7 as n")
        project.call("run", "w.yaml", "--run-id", "one")
        assert db.execute("select n from own.made").fetchall() == [(7,)]
        db.execute("drop schema own cascade; drop table later")


def test_a_draining_worker_hands_its_workflow_on_and_a_cancellation_reaches_the_tasks(project):
    tasks = {"large": {"run": {"path": "gated.yaml", "memory": "3GB"}}, "idle": {"after": [], "wait": "1h"}}
    project.write(gated=GATED, w={"tasks": tasks})
    project.call("job", "add", "night", "w.yaml")
    worker = project.start("worker", "--memory", "1GB")
    project.call("job", "run", "night")
    until(lambda: project.runs("--parent", "night"))
    worker.terminate()
    assert worker.wait(timeout=60) == 0
    assert [run["status"] for run in project.runs() + project.runs("--parent", "night")] == ["queued", "queued"]

    project.call("job", "cancel", "night")
    assert project.runs("--parent", "night")[0]["status"] == "cancelled"


def test_a_key_makes_one_run_for_its_interval(project):
    project.write(append=APPEND)
    project.call("job", "add", "load", "append.yaml")
    flags = ["--idempotency-key", "march", "--run-start", "2026-03-01", "--run-end", "2026-04-01"]
    first, second = (project.call("job", "run", "load", *flags).split()[0] for _ in range(2))
    assert [(run["id"], run["run_end"]) for run in project.runs()] == [(first, "2026-04-01T00:00:00.000Z")]
    assert first == second
    assert "other parameters" in project.call("job", "run", "load", *flags, "--param", "n=1", status=2)


def test_default_retries_outlast_a_database_that_is_down(project, monkeypatch):
    port = free_port()
    monkeypatch.setattr("servers.free_port", lambda: port)
    target = {"database": f"postgres://tester@127.0.0.1:{port}/postgres", "table": "numbers"}
    project.write(load={"steps": APPEND["steps"] | {"saved": {"write": target}}, "params": {"n": 5}})
    project.call("job", "add", "load", "load.yaml", "--no-check")
    project.start("worker")
    waiting = project.start("job", "run", "load", "--wait")
    until(lambda: [run for run in project.runs("--status", "queued") if len(run["attempts"]) > 3])

    servers = Servers(project.stack, ["postgres"])
    assert waiting.wait(timeout=120) == 0
    assert servers.query("postgres", "postgres", "select n from numbers") == [(5,)]
