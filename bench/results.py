"""The figures of each workload, the file that keeps the peers' figures between runs, and the report."""

import hashlib
import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from running import Sample
from workloads import SETS
from workloads.model import Workload

OURS = "anabranch"


@dataclass
class Result:
    """One workload's outcome. A system is in `medians` if it gave the right rows, and otherwise in `failures`."""

    medians: dict[str, Sample] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    # The fingerprints of DuckDB's outputs.
    reference: dict[str, Any] = field(default_factory=dict)

    def ratio(self, peers: Sequence[str]) -> float | None:
        """Anabranch's time over that of the fastest of these peers."""
        times = [self.medians[peer].seconds for peer in peers if peer in self.medians]
        return self.medians[OURS].seconds / min(times) if times and OURS in self.medians else None

    def cell(self, system: str) -> str:
        if system in self.failures:
            return "FAILED" if system == OURS else "cannot run it"
        return f"{self.medians[system].seconds:.2f} / {self.medians[system].peak_mb:.0f}"


class PeerTimes:
    """Keeps the peers' results in a JSON file, by workload and scale. With no file, it keeps nothing."""

    def __init__(self, file: Path | None, scale: str) -> None:
        self.file = file
        self.scale = scale
        self.entries = json.loads(file.read_text()) if file and file.exists() else {}

    def key(self, workload: Workload) -> str:
        """A change to the workload's tables or queries changes the key. One to its Polars function does not."""
        definition = repr((workload.tables, workload.shared, workload.outputs))
        return f"{workload.name} {self.scale} {hashlib.sha256(definition.encode()).hexdigest()[:12]}"

    def load(self, workload: Workload) -> Result:
        entry = self.entries.get(self.key(workload))
        if not entry:
            return Result()
        medians = {peer: Sample(*sample) for peer, sample in entry["medians"].items()}
        return Result(medians, dict(entry["failures"]), entry["reference"])

    def store(self, workload: Workload, result: Result) -> None:
        entry = {
            "medians": {peer: list(sample) for peer, sample in result.medians.items() if peer != OURS},
            "failures": {peer: reason for peer, reason in result.failures.items() if peer != OURS},
            "reference": result.reference,
        }
        if self.file and result.reference and entry != self.entries.get(self.key(workload)):
            self.entries[self.key(workload)] = entry
            partial = self.file.with_name(f"{self.file.name}.partial")
            partial.write_text(json.dumps(self.entries))
            partial.replace(self.file)


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def workload_row(name: str, result: Result, systems: Sequence[str]) -> str:
    ratio = result.ratio([system for system in systems if system != OURS])
    return row(f"`{name}`", *map(result.cell, systems), f"{ratio:.2f}" if ratio else "")


def ratios(results: Mapping[str, Result], names: Sequence[str], peers: Sequence[str]) -> dict[str, float]:
    return {name: ratio for name in names if name in results and (ratio := results[name].ratio(peers))}


def report(results: Mapping[str, Result], systems: Sequence[str]) -> str:
    """Markdown: a table of the workloads, and a table of the geometric means."""
    peers = [system for system in systems if system != OURS]
    lines = [
        "Each cell is seconds / peak memory in MiB.\n",
        row("Workload", *systems, "Time over the fastest peer's"),
        "|---" * (len(systems) + 2) + "|",
        *(workload_row(name, result, systems) for name, result in results.items()),
    ]
    if OURS not in systems:
        return "\n".join(lines)
    groups = [(name, members, peers) for name, members in SETS.items()]
    groups += [("tpch, against DuckDB alone", SETS["tpch"], ["duckdb"]), ("all that ran", list(results), peers)]
    lines += ["", row("Set", "Workloads", "Geometric mean", "Highest"), "|---" * 4 + "|"]
    for title, members, rivals in groups:
        if found := ratios(results, members, rivals):
            mean = statistics.geometric_mean(found.values())
            worst = max(found, key=found.__getitem__)
            lines.append(
                row(title, f"{len(found)} of {len(members)}", f"{mean:.2f}", f"{found[worst]:.2f} (`{worst}`)")
            )
    return "\n".join(lines)
