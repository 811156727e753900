"""A second system user can read no row that a run has staged, and gains nothing by its commit. Needs root."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

STRANGER = {"user": 61001, "group": 61001, "extra_groups": []}
MARK = "confidential"
ROWS = 100_000


@pytest.fixture
def place():
    """A folder that everyone can enter and write to, unlike pytest's own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def shell(script, place, **identity):
    done = subprocess.run(["bash", "-c", script], cwd=place, capture_output=True, text=True, check=False, **identity)
    return done.stdout.split()


def files_with_rows(place, **identity):
    """Those that hold the mark, or are a workbook, whose text is compressed."""
    return set(shell(f"grep -rlaE '{MARK}|xl/worksheets' .", place, **identity))


@pytest.mark.parametrize("is_replacing", [False, True])
def test_no_staged_row_can_be_read(place, anywhere, is_replacing):
    steps = {
        "rows": {"read": "-"},
        "sorted": {"sort": ["n desc"]},
        "file": {"write": "out/file.csv"},
        "workbook": {"from": "rows", "write": "out/book.xlsx"},
        "folder": {"from": "rows", "write": {"path": "out/folder/", "format": "csv", "partition_by": ["half"]}},
        "table": {"from": "rows", "write": {"table": "out/table"}},
        "shown": {"from": "rows", "write": "-"},
    }
    (place / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    shell("mkdir -m 777 out tmp; setfacl -m d:u:61001:rwx out tmp", place)
    command = [os.environ["ANABRANCH"], "run", "-q", "pipeline.yaml", "--memory", "16MiB", "--report", "report.json"]
    options = {"cwd": place, "env": {**os.environ, "TMPDIR": str(place / "tmp")}, "umask": 0}
    if is_replacing:
        subprocess.run(command, input=b"note,n,half\nold,1,1\n", stdout=subprocess.DEVNULL, check=True, **options)
        shell("chmod 600 out/file.csv out/book.xlsx; chmod 700 out/folder out/table", place)
    rows = "note,n,half\n" + "".join(f"{MARK}{n:0200},{n},{n % 2}\n" for n in range(ROWS))

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as run:
        run.stdin.write(rows.encode())
        run.stdin.close()
        # Standard output gets its rows when all are staged, and the run then waits for them to be taken.
        os.set_blocking(run.stdout.fileno(), False)
        while run.stdout.read(1) is None:
            assert files_with_rows(place, **STRANGER) == set()
            time.sleep(0.05)
        # Standard input and output, the file, the workbook, two parts and a segment.
        assert len(files_with_rows(place)) >= 7
        assert files_with_rows(place, **STRANGER) == set()
        assert shell("cat pipeline.yaml", place, **STRANGER)
        os.set_blocking(run.stdout.fileno(), True)
        run.stdout.read()
    assert run.returncode == 0
    assert json.loads((place / "report.json").read_text())["spilled_bytes"] > 0
    assert bool(files_with_rows(place, **STRANGER)) != is_replacing


def writer(place, target):
    """The command of a run that any user can start, since the program may lie in a folder that only root can enter."""
    shutil.copy(os.environ["ANABRANCH"], place / "anabranch")
    steps = {"rows": {"rows": {"columns": {"note": "text"}, "values": [[MARK]]}}, "out": {"write": target}}
    (place / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    return ["env", f"XDG_STATE_HOME={place}/state", "./anabranch", "run", "-q", "pipeline.yaml"]


def test_a_user_whom_an_acl_denies_stays_out(place):
    command = writer(place, "out.csv")
    shell("echo old > out.csv; chmod 644 out.csv; setfacl -m u:61001:--- out.csv", place)
    subprocess.run(command, cwd=place, check=True)
    assert shell("cat out.csv", place) == ["note", MARK]
    assert shell("cat out.csv", place, **STRANGER) == []


def test_a_group_that_cannot_be_kept_is_refused(place):
    command = writer(place, "out.csv")
    shell("echo old > out.csv; chown 61001:61002 out.csv; chmod 640 out.csv", place)
    refused = subprocess.run(command, cwd=place, capture_output=True, text=True, check=False, **STRANGER)
    assert refused.returncode == 1 and "cannot keep its group 61002" in refused.stderr, refused.stderr
    assert shell("cat out.csv; ls -d .anabranch*", place) == ["old"]

    # A member of the group can replace another member's file, though only root can give it back.
    shell("chown 61003 out.csv; chmod 660 out.csv", place)
    subprocess.run(command, cwd=place, check=True, **{**STRANGER, "extra_groups": [61002]})
    assert shell("stat -c '%u %g %a' out.csv; cat out.csv", place) == ["61001", "61002", "660", "note", MARK]


def test_what_another_user_has_staged_stops_no_run(place):
    command = writer(place, "out/")
    slow = {"rows": {"generate": {"rows": ROWS, "number": "n"}}, "out": {"write": "out/"}}
    (place / "slow.yaml").write_text(json.dumps({"steps": {**slow, "shown": {"from": "rows", "write": "-"}}}))
    with subprocess.Popen([os.environ["ANABRANCH"], "run", "slow.yaml"], cwd=place, stdout=subprocess.PIPE) as killed:
        killed.stdout.read(1)
        killed.kill()
    subprocess.run(command, cwd=place, check=True, **STRANGER)
    assert shell("ls out", place) == ["part-0.parquet"]
