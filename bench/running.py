"""Runs one workload once on one system, and checks what it wrote. Every run and every check is a child process."""

import json
import math
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from datasets import CACHE
from processes import HERE, Command, execute
from workloads.model import Workload


class Sample(NamedTuple):
    seconds: float
    peak_mb: float


def pipeline_file(workload: Workload) -> Path:
    if workload.steps is None:
        return HERE / "pipelines" / f"{workload.name}.yaml"
    file = CACHE / "pipelines" / f"{workload.name}.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists() or file.read_text() != workload.pipeline():
        file.write_text(workload.pipeline())
    return file


def anabranch_command(binary: str, workload: Workload, data: Path, out: Path, flags: Sequence[str] = ()) -> Command:
    return [binary, "run", pipeline_file(workload), "--param", f"data={data}", "--param", f"out={out}", *flags]


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def run_anabranch(
    binary: str, workload: Workload, data: Path, out: Path, flags: Sequence[str] = (), timeout: float = 3600
) -> Sample:
    """Anabranch is timed as a whole process."""
    empty(out)
    usage = execute(anabranch_command(binary, workload, data, out, flags), timeout)
    return Sample(usage.seconds, usage.peak_mb)


def run_peer(python: str, peer: str, workload: Workload, data: Path, out: Path, timeout: float) -> Sample:
    """A peer times itself, without Python's start and the imports."""
    empty(out)
    usage = execute([python, HERE / "peers.py", peer, workload.name, data, out], timeout)
    # Spark's JVM is not our child.
    return Sample(float(usage.printed.split()[-1]), math.nan if peer == "spark" else usage.peak_mb)


def take_fingerprints(workload: Workload, data: Path, out: Path) -> dict[str, Any]:
    return json.loads(execute([sys.executable, HERE / "fingerprints.py", "take", workload.name, data, out]).printed)


def verify(workload: Workload, out: Path, fingerprints: dict[str, Any], orders: str = "all") -> None:
    """Raises `CommandFailed` unless the outputs match. fingerprints.py explains `orders`."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(fingerprints, file)
        file.flush()
        execute([sys.executable, HERE / "fingerprints.py", "check", workload.name, out, file.name, orders])
