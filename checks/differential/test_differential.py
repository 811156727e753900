"""Seeded random queries give the rows on which PostgreSQL and DuckDB agree, or are refused.

DIFFERENTIAL_SEEDS=0..1000 runs a longer campaign. Each seed has tables and settings of its own.
"""

import os
import random
from collections import Counter
from contextlib import closing

import pytest
from choices import Choices, simpler
from engines import Engines, are_same
from queries import Queries
from tables import tables

CASES_PER_SEED = 40
MAX_SHRINKING_TRIES = 150
SETTINGS = [
    [],
    ["--threads", "1", "--batch-size", "1"],
    ["--threads", "3", "--batch-size", "2", "--memory", "16MiB"],
    ["--threads", "2", "--batch-size", "5", "--memory", "64MB", "--no-consolidate"],
]


def is_wrong(case, expected, found):
    """An error that calls itself a bug is no refusal."""
    if isinstance(found, str):
        return not found.startswith("error") or any(word in found.lower() for word in ("internal", "bug", "panic"))
    return not are_same(found, expected, case.is_ordered)


def shrunk(engines, made, flags):
    """The shortest case found that is still wrong, with what it should give and what it gives."""

    def attempt(given):
        choices = Choices(given=given)
        case = Queries(choices).case()
        if best and len(case.sql) >= len(best[1].sql) or (expected := engines.agreed(case)) is None:
            return None
        tries.append(case)
        [found] = engines.ours([case], flags)
        return (choices.made, case, expected, found) if is_wrong(case, expected, found) else None

    best, tries = None, []
    better = attempt(made)
    while better:
        best = better
        candidates = (given for given in simpler(best[0]) if len(tries) < MAX_SHRINKING_TRIES)
        better = next(filter(None, map(attempt, candidates)), None)
    return best and best[1:]


@pytest.fixture
def engines(postgres, tmp_path):
    with closing(Engines(postgres, tmp_path)) as engines:
        yield engines


def test_random_queries_give_the_agreed_rows(engines):
    first, last = map(int, os.environ.get("DIFFERENTIAL_SEEDS", "0..8").split(".."))
    tally, failures = Counter(), []
    for seed in range(first, last):
        source, flags = random.Random(seed), SETTINGS[seed % len(SETTINGS)]
        engines.load(tables(source))
        drawn = []
        while len(drawn) < CASES_PER_SEED:
            choices = Choices(source)
            case = Queries(choices).case()
            if (expected := engines.agreed(case)) is not None:
                drawn.append((choices.made, case, expected))
        for (made, case, expected), found in zip(drawn, engines.ours([case for _, case, _ in drawn], flags)):
            if is_wrong(case, expected, found):
                case, expected, found = shrunk(engines, made, flags) or (case, expected, found)
                failures.append(f"seed {seed}: {case}\n  expected {expected}\n  found {found}")
                print(failures[-1], flush=True)
            elif isinstance(found, str):
                print(f"seed {seed} refused: {found}\n  {case.sql}", flush=True)
            tally["refused" if isinstance(found, str) else "answered"] += 1
    print(f"{dict(tally)}, {len(failures)} wrong")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert tally["refused"] <= tally.total() // 50
