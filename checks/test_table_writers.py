"""Real processes append, upsert, compact and vacuum one table at once, and are killed at random.

A killed run is repeated with its id until it succeeds. WRITER_ROUNDS makes the campaign longer.
"""

import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from deltalake import DeltaTable

ROUNDS = int(os.environ.get("WRITER_ROUNDS", "8"))
ROWS = 60
PIPELINE = """
params: {first: 0, round: 0}
steps:
  rows:
    sql: >
      select value as id, from_unixtime((value + $round) %% 3 * 86400) as at, $round as round
      from generate_series($first, $first + %d)
  saved: {write: {table: t, time: {column: at, chunk: day}, %s}}
"""


def test_no_row_is_lost_or_doubled(tmp_path):
    (tmp_path / "append.yaml").write_text(PIPELINE % (ROWS - 1, "mode: append"))
    (tmp_path / "upsert.yaml").write_text(PIPELINE % (ROWS - 1, "mode: upsert, key: id"))
    kills = []

    def insist(chance, *arguments):
        """Each attempt may live a little longer than the last, so kills fall all over a run."""
        patience = 0.02
        while True:
            command = [os.environ["ANABRANCH"], *map(str, arguments)]
            with subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            ) as child:
                try:
                    errors = child.communicate(timeout=patience)[1]
                except subprocess.TimeoutExpired:
                    child.kill()
                    kills.append(arguments)
                    patience *= chance.uniform(1.1, 1.8)
                    continue
            assert child.returncode == 0, errors
            return

    def load(chance, mode, first, number):
        insist(
            chance,
            "run",
            f"{mode}.yaml",
            "-p",
            f"first={first}",
            "-p",
            f"round={number}",
            "--run-id",
            f"{first}-{number}",
        )

    def writer(seed, mode, first):
        chance = random.Random(seed)
        for number in range(ROUNDS):
            load(chance, mode, first(number), number)

    def keeper(seed, writers):
        chance = random.Random(seed)
        while not all(writer.done() for writer in writers):
            insist(
                chance,
                "table",
                "compact",
                "t",
                "--scheme",
                chance.choice(["hash", "range"]),
                "--by",
                "id",
                "--rows",
                100,
            )
            insist(chance, "table", "vacuum", "t")
            time.sleep(chance.random())

    # Each upsert changes half of the rows of the one before, and adds as many.
    plans = [
        ("append", lambda number: 1_000_000 + number * ROWS),
        ("append", lambda number: 2_000_000 + number * ROWS),
        ("upsert", lambda number: 3_000_000 + number * ROWS // 2),
        ("upsert", lambda number: 4_000_000 + number * ROWS // 2),
    ]
    load(random.Random(0), "append", 0, 0)
    with ThreadPoolExecutor(len(plans) + 2) as pool:
        writers = [pool.submit(writer, seed, *plan) for seed, plan in enumerate(plans)]
        for task in writers + [pool.submit(keeper, seed, writers) for seed in (8, 9)]:
            task.result()

    expected = dict.fromkeys(range(ROWS), 0)
    for number in range(ROUNDS):
        expected.update((first(number) + row, number) for _, first in plans for row in range(ROWS))
    table = DeltaTable(tmp_path / "t")
    assert Counter(
        (row["id"], row["round"]) for row in table.to_pyarrow_table(engine="datafusion").to_pylist()
    ) == Counter(expected.items())
    operations = Counter(commit["operation"] for commit in table.history())
    assert (operations["WRITE"], operations["MERGE"]) == (2 * ROUNDS + 1, 2 * ROUNDS)
    assert operations["OPTIMIZE"] > 0
    assert len(kills) > 4 * ROUNDS
