"""One target of each kind, and what another program reads in it."""

import shutil
import sqlite3
from contextlib import closing

import duckdb
import pyarrow.dataset as ds
from deltalake import DeltaTable
from servers import KEYS

ROWS = 3000
SUMMARY = """select batch, count(*), count(distinct id), sum(id), sum(case when note = concat('n', id) then 1 else 0 end)
    from {} group by batch order by batch"""
# name -> where it lies, whether it keeps earlier batches, and its `write`. `@` stands for the lane's name.
TARGETS = {
    "file": ("disk", False, {"path": "disk/file.csv"}),
    "folder": ("disk", True, {"path": "disk/folder/", "mode": "append", "partition_by": ["part"]}),
    "table": ("disk", True, {"table": "disk/table"}),
    "sqlite": ("disk", False, {"database": "${env.SQLITE}", "table": "landed", "mode": "upsert", "key": ["id"]}),
    "s3_file": ("s3", False, {"path": "s3://lake/@/file.parquet"}),
    "s3_folder": ("s3", True, {"path": "s3://lake/@/folder/", "mode": "append"}),
    "s3_table": ("s3", True, {"table": "s3://lake/@/table"}),
    "postgres": ("postgres", True, {"database": "${env.POSTGRES}", "table": "landed"}),
    "mariadb": ("mariadb", True, {"database": "${env.MARIADB}", "table": "landed"}),
}


def steps(lane, batch, targets):
    rows = {
        "ids": {"generate": {"rows": ROWS, "number": "id"}},
        "made": {"derive": {"batch": str(batch), "part": "id % 3", "note": "concat('n', id)"}},
        "rows": {"partition": {"method": "hash", "by": ["id"], "partitions": 2}},
    }
    for name in targets:
        write = {
            key: value.replace("@", lane) if isinstance(value, str) else value
            for key, value in TARGETS[name][2].items()
        }
        rows[name] = {"from": "rows", "write": write}
    return rows


def expected(name, batches):
    return [(batch, ROWS, ROWS, ROWS * (ROWS + 1) // 2, ROWS) for batch in batches[0 if TARGETS[name][1] else -1 :]]


def found(name, lane, disk, servers):
    if name in ("postgres", "mariadb"):
        return servers.query(name, lane.name, SUMMARY.format("landed"))
    if name.startswith("s3_"):
        place = f"lake/{lane.name}/{name.removeprefix('s3_')}"
        if name == "s3_table":
            store = {**KEYS, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{servers.ports['s3']}", "AWS_ALLOW_HTTP": "true"}
            rows = DeltaTable(f"s3://{place}", storage_options=store).to_pyarrow_dataset().to_table()
        else:
            rows = ds.dataset(place + ".parquet" * (name == "s3_file"), filesystem=servers.store()).to_table()
        return summary(duckdb.connect().from_arrow(rows))
    # The readers would resolve the way into the lane's namespace to a path outside it.
    copy = lane / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(disk, copy, ignore=shutil.ignore_patterns("tmp"))
    if name == "sqlite":
        with closing(sqlite3.connect(copy / "sqlite.db")) as database:
            database.create_function("concat", 2, "{}{}".format)
            return database.execute(SUMMARY.format("landed")).fetchall()
    if name == "table":
        return summary(duckdb.connect().from_arrow(DeltaTable(copy / "table").to_pyarrow_dataset().to_table()))
    if name == "file":
        return summary(duckdb.connect().read_csv(copy / "file.csv"))
    return summary(duckdb.connect().read_parquet(f"{copy}/folder/*/*.parquet"))


def summary(rows):
    return rows.query("landed", SUMMARY.format("landed")).fetchall()
