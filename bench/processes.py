"""Runs and measures child processes.

A child inherits its parent's peak memory, so the scripts that measure do their own heavy work in children too.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
Command = Sequence[str | Path]


class CommandFailed(Exception):
    """A command ended with an error or ran out of time. The message is the end of its standard error."""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    printed: str


def execute(command: Command, timeout: float = 86_400, environment: Mapping[str, str] | None = None) -> Usage:
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=printed, stderr=errors, env=environment)
        killer = threading.Timer(timeout, child.kill)
        killer.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        finally:
            killer.cancel()
        seconds = time.perf_counter() - started
        printed.seek(0)
        errors.seek(0)
        if status and seconds >= timeout:
            raise CommandFailed(f"stopped after {timeout:g} s")
        if status:
            raise CommandFailed(errors.read()[-2000:].strip() or f"exit status {os.waitstatus_to_exitcode(status)}")
        return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed.read())


def timed(command: Command) -> tuple[float, float, str]:
    """The seconds, the peak memory in MiB and the output of a command. If the command fails, the script ends."""
    try:
        usage = execute(command)
    except CommandFailed as failure:
        sys.exit(f"{failure}\nfailed: {' '.join(map(str, command))}")
    return usage.seconds, usage.peak_mb, usage.printed


def duckdb(query: str) -> str:
    """The query's result as text, computed in a child."""
    script = "import duckdb, sys; print(duckdb.execute(sys.argv[1]).fetchall())"
    return subprocess.check_output(
        [sys.executable, "-c", script, f"set enable_progress_bar = false; {query}"], text=True
    )
