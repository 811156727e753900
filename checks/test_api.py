"""Schemathesis holds the HTTP API to its own description."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

# A request can fit the schema and still name a file that is no pipeline, or a cron line that is none.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "404", "409", "422"]

[[operations]]
include-path = "/api/runs/{{id}}/attempts/{{number}}"
parameters = {{ id = "{run}", number = 1 }}
"""


@contextmanager
def serving(*flags):
    command = [os.environ["ANABRANCH"], "serve", "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def test_the_api_fits_its_description(anabranch, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent.parent / "examples" / "events", tmp_path / "events")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANABRANCH_STATE", "state.db")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "none")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "none")
    anabranch("job", "add", "events", "events/events.yaml", "--schedule", "1h")
    with serving():
        anabranch("job", "backfill", "events", "--from", "2026-03-01T00:00:00Z", "--to", "2026-03-01T00:00:01Z")
        run = anabranch("job", "run", "events", "--wait").strip()

    # Without a worker, no job that it makes up runs or calls its webhook.
    Path("schemathesis.toml").write_text(CONFIG.format(run=run))
    with serving("--no-worker") as url:
        flags = ["--checks", "all", "--seed", "1", "--max-examples", os.environ.get("API_EXAMPLES", "25"), "--no-color"]
        flags += ["--header", f"Authorization: Bearer {anabranch('job', 'token').strip()}"]
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/api/openapi.json", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
