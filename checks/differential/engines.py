"""Runs cases in PostgreSQL, in DuckDB and in Anabranch, and compares their rows."""

import json
import math
import os
import re
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from tables import COLUMNS


def plain(value):
    """Numbers compare by their value, and times as instants."""
    match value:
        case bool():
            return str(value)
        case int() | Decimal():
            return float(value)
        case datetime():
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        case date():
            return datetime.combine(value, time())
    return value


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns)))


def are_same(ours, theirs, is_ordered):
    def key(row):
        return [(value is None, str(round(value, 4) + 0.0 if isinstance(value, float) else value)) for value in row]

    def is_close(one, other):
        are_numbers = isinstance(one, float) and isinstance(other, float)
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=6e-7) if are_numbers else one == other

    both = [[[plain(value) for value in row] for row in rows] for rows in (ours, theirs)]
    ours, theirs = both if is_ordered else [sorted(rows, key=key) for rows in both]
    pairs = zip(ours, theirs)
    return len(ours) == len(theirs) and all(len(a) == len(b) and all(map(is_close, a, b)) for a, b in pairs)


class Engines:
    def __init__(self, url, folder):
        self.folder = folder
        self.postgres = psycopg.connect(url, autocommit=True, options="-c timezone=UTC -c jit=off")

    def close(self):
        self.postgres.close()

    def start_duckdb(self):
        self.duckdb = duckdb.connect(config={"threads": 1})
        self.duckdb.execute("set timezone = 'UTC'")
        for name in self.tables:
            self.duckdb.execute(f"create table {name} as from read_parquet(?)", [f"{self.folder}/{name}.parquet"])

    def load(self, tables):
        self.tables = list(tables)
        types = ", ".join(f"{name} {in_postgres}" for name, (_, in_postgres, *_) in COLUMNS.items())
        for name, table in tables.items():
            pq.write_table(table, self.folder / f"{name}.parquet", row_group_size=5)
            self.postgres.execute(f"drop table if exists {name}; create temp table {name} (id bigint, {types})")
            with self.postgres.cursor().copy(f"copy {name} from stdin") as copy:
                for row in rows_of(table):
                    copy.write_row(row)
        self.start_duckdb()

    def agreed(self, case):
        """The rows on which PostgreSQL and DuckDB agree, or None."""
        try:
            rows = self.postgres.execute(case.sql).fetchall()
            others = rows_of(self.duckdb.sql(case.sql).to_arrow_table())
        except duckdb.FatalException:
            # An internal error of DuckDB's has left its database unusable.
            self.start_duckdb()
            return None
        except (psycopg.Error, duckdb.Error, OverflowError):
            return None
        return rows if are_same(rows, others, case.is_ordered) else None

    def ours(self, cases, flags):
        """For each case its rows, or the message that refuses it. Many cases share one run."""
        steps = {name: {"read": f"{name}.parquet"} for name in self.tables}
        for index, case in enumerate(cases):
            own = case.verbs or [{"from": self.tables, "sql": case.sql}]
            own = [*own, {"write": f"q{index}.arrow"}]
            steps |= {f"q{index}_{number}": step for number, step in enumerate(own)}
        (self.folder / "cases.yaml").write_text(json.dumps({"steps": steps}, indent=1, ensure_ascii=False))
        command = [os.environ["ANABRANCH"], "run", "-q", *flags, self.folder / "cases.yaml"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
        if done.returncode == 0:
            return [rows_of(pa.ipc.open_file(self.folder / f"q{i}.arrow").read_all()) for i in range(len(cases))]
        message = next(iter(re.findall(r"error: .*", done.stderr)), f"exit {done.returncode}: {done.stderr}")
        if named := re.match(r"error: step `q(\d+)_", message):
            at = int(named[1])
            others = self.ours(cases[:at] + cases[at + 1 :], flags) if len(cases) > 1 else []
            return [*others[:at], message, *others[at:]]
        if len(cases) == 1:
            return [message]
        return self.ours(cases[: len(cases) // 2], flags) + self.ours(cases[len(cases) // 2 :], flags)
