"""Generates the benchmarks' data, once for each scale, and keeps it in ~/.cache/anabranch-bench.

Each function gives its data set's folder. Every random value is a hash of a row's number and a column's name, so the
same scale gives the same rows.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from processes import HERE, duckdb

CACHE = Path.home() / ".cache" / "anabranch-bench"
TPCH_TABLES = ("lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region")
TPC_GENERATORS = {"tpch": "dbgen", "tpcds": "dsdgen"}
EVENTS = 5_000_000
H2O_ROWS = 10_000_000
H2O_GROUPS = 100


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Gives a path to write, and renames it to `target` afterwards, so that an interrupted run leaves no half."""
    print(f"generating {target}", file=sys.stderr)
    staging = target.parent / ".partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    yield staging / target.name
    (staging / target.name).rename(target)
    shutil.rmtree(staging)


def save(target: Path, query: str) -> None:
    if not target.exists():
        with staged(target) as path:
            duckdb(f"copy ({query}) to '{path}'")


def split(source: Path, target: Path, files: int, extension: str) -> None:
    """Cuts a Parquet file into a folder of files, which keep the rows' order when they are taken by name."""
    if not target.exists():
        with staged(target) as folder:
            subprocess.run([sys.executable, HERE / "split.py", source, folder, str(files), extension], check=True)


def tpch(scale: str) -> Path:
    """TPC-H's tables as Parquet, `lineitem` as CSV, `orders` as JSON Lines, and a later snapshot of `orders`."""
    data = CACHE / f"sf{scale}"
    tool = Path(sys.executable).with_name("tpchgen-cli")
    for table, kind in [("lineitem", "csv"), *((table, "parquet") for table in TPCH_TABLES)]:
        target = data / f"{table}.{kind}"
        if not target.exists():
            with staged(target) as path:
                subprocess.run(
                    [tool, kind, "-s", scale, f"--tables={table}", f"--output-dir={path.parent}"], check=True
                )
    orders = f"'{data}/orders.parquet'"
    save(data / "orders.jsonl", f"from {orders}")
    # Of the orders, 1% are gone and 5% have changed. Another 1% are new, under keys that TPC-H leaves unused.
    save(
        data / "orders_later.parquet",
        f"""select * replace (if(hash(o_orderkey, 'change') % 20 = 0, 'X', o_orderstatus) as o_orderstatus)
            from {orders} where hash(o_orderkey, 'delete') % 100 > 0
            union all
            select * replace (o_orderkey + 8 as o_orderkey) from {orders} where hash(o_orderkey, 'add') % 100 = 0
            order by o_orderkey""",
    )
    return data


def tpc_suite(suite: str, scale: str) -> Path:
    """The tables and the queries of DuckDB's extension for TPC-H or TPC-DS, which DuckDB installs on first use."""
    data = CACHE / f"{suite}-{scale}"
    if not (data / "queries.json").exists():
        data.parent.mkdir(parents=True, exist_ok=True)
        duckdb(f"""install {suite}; load {suite}; call {TPC_GENERATORS[suite]}(sf = {scale});
                   export database '{data}' (format parquet);
                   copy (from {suite}_queries()) to '{data}/queries.json' (array)""")
    return data


def tpch_queries(scale: str) -> Path:
    """The tables for TPC-H's queries. At scale 1 they are the files that tpc.py reads, which come with the queries."""
    return tpc_suite("tpch", "1") if float(scale) == 1 else tpch(scale)


def telemetry(scale: str) -> Path:
    """The events of telemetry.py in one file, in 1,000 Parquet files and in 100 of gzipped CSV, and related tables."""
    data = CACHE / f"telemetry-{scale}"
    events = data / "events.parquet"
    if not events.exists():
        with staged(events) as path:
            subprocess.run([sys.executable, HERE / "telemetry.py", path, str(round(EVENTS * float(scale)))], check=True)
    split(events, data / "small", 1000, "parquet")
    split(events, data / "gzip", 100, "csv.gz")
    save(
        data / "hosts.parquet",
        f"""select host, printf('rack-%03d', hash(host, 'rack') % 300) as rack,
                   printf('team-%02d', hash(host, 'team') % 40) as team
            from (select distinct host from '{events}') where hash(host, 'known') % 10 > 0 order by host""",
    )
    save(
        data / "log.csv",
        f"""select strftime(ts at time zone 'UTC', '%d/%b/%Y:%H:%M:%S') as logged, service,
                   if(hash(ts, host, metric) % 5 = 0, null, value) as value
            from '{events}'""",
    )
    return data


def draw(column: str, values: int) -> str:
    """SQL for a whole number from 1 to `values`, which is uniform over the rows `i`."""
    return f"(1 + hash(hash(i, '{column}')) % {values})::int"


def measurement(column: str) -> str:
    """SQL for a double from 0 to 100, with six decimal places."""
    return f"{draw(column, 10**8)} / 1e6"


def h2o_groups(scale: str) -> Path:
    """The table of the H2O db-benchmark's group-by tasks: unsorted, with no nulls."""
    data = CACHE / f"h2o-{scale}"
    rows = round(H2O_ROWS * float(scale))
    few = H2O_GROUPS
    many = max(rows // H2O_GROUPS, 1)
    save(
        data / "groups.parquet",
        f"""select printf('id%03d', {draw("id1", few)}) as id1, printf('id%03d', {draw("id2", few)}) as id2,
                   printf('id%010d', {draw("id3", many)}) as id3,
                   {draw("id4", few)} as id4, {draw("id5", few)} as id5, {draw("id6", many)} as id6,
                   {draw("v1", 5)} as v1, {draw("v2", 15)} as v2, {measurement("v3")} as v3
            from range({rows}) numbers(i)""",
    )
    return data


def h2o_joins(scale: str) -> Path:
    """The four tables of the H2O db-benchmark's join tasks, each shuffled.

    There are three keys, each as a number (id1 to id3) and as text (id4 to id6). A table's last key is unique in it.
    Nine in ten of a key's values are on both sides of a join.
    """
    data = CACHE / f"h2o-{scale}"
    rows = round(H2O_ROWS * float(scale))
    sizes = [10, max(rows // 1000, 10), rows]
    for table, keys in {"facts": 3, "small": 1, "medium": 2, "big": 3}.items():
        numbers = []
        for key, size in enumerate(sizes[:keys], 1):
            value = "(i + 1)" if key == keys else draw(f"{table}{key}", size)
            if table != "facts":
                value = f"if({value} > {size * 9 // 10}, {value} + {size // 10}, {value})"
            # A multiplication by a prime scatters the values, so that the unmatched ones form no range.
            numbers.append(f"(1 + {value}::bigint * 1000000007 % {size + size // 10})::int as id{key}")
        texts = [f"'id' || id{key} as id{key + 3}" for key in range(1, keys + 1)]
        amount = f"{measurement(table)} as {'v1' if table == 'facts' else 'v2'}"
        save(
            data / f"{table}.parquet",
            f"""select {", ".join([*numbers, *texts, amount])}
                from range({sizes[keys - 1]}) numbers(i) order by hash(hash(i, 'order', '{table}'))""",
        )
    return data


GENERATORS = {generator.__name__: generator for generator in (tpch, tpch_queries, telemetry, h2o_groups, h2o_joins)}
