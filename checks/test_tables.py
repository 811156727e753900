"""Tables beside delta-rs, which reads ours and writes its own, and beside DuckDB."""

import datetime as dt
import json
import os
import subprocess
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

pytestmark = pytest.mark.usefixtures("anywhere")

UTC = dt.UTC


def theirs(table, query="select * from t order by id"):
    return pa.table(QueryBuilder().register("t", DeltaTable(table)).execute(query).read_all()).to_pylist()


@pytest.fixture
def ours(anabranch, run_steps, tmp_path):
    def read(table, where="true"):
        run_steps(a={"read": {"table": str(table)}}, b={"filter": where}, c={"sort": "id"}, d={"write": "out.parquet"})
        return pq.read_table(tmp_path / "out.parquet").to_pylist()

    return read


@pytest.fixture
def write(run_steps, tmp_path):
    def load(rows, table, **options):
        pq.write_table(rows, tmp_path / "in.parquet")
        run_steps(a={"read": "in.parquet"}, b={"write": {"table": str(table), **options}})

    return load


def refusal(*arguments):
    done = subprocess.run([os.environ["ANABRANCH"], *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 2, done.stderr
    return done.stderr


def every_type(first_id):
    return pa.table(
        {
            "id": [first_id, first_id + 1, first_id + 2],
            "at": [dt.datetime(2026, 1, day, 23, 59, 59, 999_999, UTC) for day in (1, 1, 2)],
            "naive": [dt.datetime.min, dt.datetime.max, None],
            "day": [dt.date.min, dt.date.max, None],
            "tiny": pa.array([-128, 127, None], pa.int8()),
            "single": pa.array([-1.5, float("inf"), None], pa.float32()),
            "exact": pa.array([Decimal("-0.0000000001"), Decimal("1234567890123456789012345678.0123456789"), None]),
            'a"; drop table t; --': ["", "é" * 200, None],
            "bytes": [b"", b"\xff\x00", None],
            "flag": [True, False, None],
            "list": [[1, None], [], None],
            "struct": [{"x": 1, "y": ["a"]}, {"x": None, "y": None}, None],
            "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int64())),
        }
    )


def test_every_type_goes_both_ways(anabranch, write, ours, tmp_path):
    table = tmp_path / "t"
    write(every_type(0), table, time={"column": "at", "chunk": "day"})
    write_deltalake(table, every_type(3), mode="append")
    write(every_type(6), table, layout={"scheme": "hash", "by": ["exact", "bytes"], "shards": 2})
    write(every_type(1).slice(0, 1), table, mode="upsert", key=["id"])
    expected = [row for first in (0, 3, 6) for row in every_type(first).to_pylist()]
    expected[1] = every_type(1).to_pylist()[0]
    for compaction in ([], ["--by", "struct,day"], ["--scheme", "dynamic"]):
        if compaction:
            anabranch("table", "compact", table, *compaction)
        assert theirs(table) == expected
        assert ours(table) == expected
    segments = json.loads(anabranch("table", "segments", table, "--json"))
    assert [(segment["chunk"], segment["rows"]) for segment in segments] == [("2026-01-01", 6), ("2026-01-02", 3)]
    # Their reader prunes by our statistics.
    assert theirs(table, "select count(*) as n from t where at > '2026-01-02T23:59:59.9995Z'") == [{"n": 3}]


def test_unsigned_numbers_widen_and_a_naive_time_upgrades_the_protocol(write, tmp_path):
    table = tmp_path / "t"
    write(pa.table({"id": pa.array([255], pa.uint8()), "large": pa.array([2**64 - 1], pa.uint64())}), table)
    noon = dt.datetime(2026, 1, 1, 12)
    write(pa.table({"id": [256], "naive": pa.array([noon], pa.timestamp("ns"))}), table, new_columns="add")
    assert theirs(table) == [{"id": 255, "large": 2**64 - 1, "naive": None}, {"id": 256, "large": None, "naive": noon}]


def test_a_partitioned_table_of_theirs(anabranch, write, ours, tmp_path):
    def rows(first_id):
        return pa.table(
            {
                "id": range(first_id, first_id + 4),
                "region": ["a/b %20=é", "north", None, "north"],
                "day": [dt.date(2026, 1, 1)] * 3 + [None],
                "at": [dt.datetime(2026, 1, 1, 0, 0, 0, 5, UTC)] * 4,
            }
        )

    table = tmp_path / "t"
    write_deltalake(table, rows(0), partition_by=["region", "day", "at"])
    write(rows(4), table)
    write(pa.table({"id": [1], "region": ["south"]}), table, mode="upsert", key=["id"])
    anabranch("table", "compact", table, "--by", "id")
    anabranch("table", "vacuum", table, "--retain", "0", "--force")
    expected = rows(0).to_pylist() + rows(4).to_pylist()
    expected[1]["region"] = "south"
    assert theirs(table) == expected
    assert ours(table) == expected
    assert len(list(table.rglob("*.parquet"))) == len(DeltaTable(table).file_uris()) == 5
    assert [row["id"] for row in ours(table, "region = 'north' and day is null or region is null")] == [2, 3, 6, 7]


def test_a_path_is_removed_as_it_was_spelt(anabranch, tmp_path):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"id": [1]}))
    [segment] = table.glob("*.parquet")
    segment.rename(table / "Zürich+1.parquet")
    entry = table / "_delta_log/00000000000000000000.json"
    entry.write_text(entry.read_text().replace(segment.name, "Zürich%2b1.parquet"))
    anabranch("table", "compact", table)
    assert theirs(table) == [{"id": 1}]


def test_a_nested_value_is_not_rounded(write, tmp_path):
    write(pa.table({"id": [1], "point": [{"name": "a", "sizes": [1]}]}), tmp_path / "t")
    with pytest.raises(AssertionError, match=r"cannot hold 2\.6"):
        write(pa.table({"id": [2], "point": [{"name": None, "sizes": [2.6]}]}), tmp_path / "t")
    write(pa.table({"id": [2], "point": [{"name": None, "sizes": [2.0]}]}), tmp_path / "t")
    assert theirs(tmp_path / "t")[1] == {"id": 2, "point": {"name": None, "sizes": [2]}}


def test_their_statistics_are_read_loosely(ours, tmp_path):
    table, long = tmp_path / "t", "x" * 300
    at = dt.datetime(2026, 1, 1, 0, 0, 0, 900, UTC)
    exact = Decimal("12345678901234567890.0000000001")
    rows = {
        "id": [1, 2],
        "c": [1.0, float("nan")],
        "at": [at, at],
        "text": [long + "a", long + "b"],
        "exact": [exact] * 2,
    }
    write_deltalake(table, pa.table(rows))
    for where, ids in {
        "c > 5": [2],
        "at > '2026-01-01T00:00:00.0005Z'": [1, 2],
        f"text > '{long}a'": [2],
        f"exact = {exact}": [1, 2],
    }.items():
        assert [row["id"] for row in ours(table, where)] == ids, where


def test_tags_and_run_ids_survive_checkpoints(anabranch, write, tmp_path):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"id": [0]}), configuration={"delta.checkpointInterval": "3"})
    write(pa.table({"id": [1]}), table)
    anabranch("run", tmp_path / "pipeline.yaml", "--run-id", "once")
    assert (table / "_delta_log/00000000000000000002.checkpoint.parquet").exists()
    anabranch("table", "compact", table, "--by", "id")
    DeltaTable(table).create_checkpoint()
    for version in range(3):
        (table / f"_delta_log/{version:020}.json").unlink()
    anabranch("run", tmp_path / "pipeline.yaml", "--run-id", "once")
    assert [chunk["status"] for chunk in json.loads(anabranch("table", "compact", table, "--by", "id", "--json"))] == [
        "finished"
    ]
    assert [row["id"] for row in theirs(table)] == [0, 1, 1]


def test_a_feature_that_we_cannot_read_is_named(tmp_path):
    DeltaTable.create(tmp_path / "t", pa.schema({"id": pa.int64()}))
    features = {"readerFeatures": ["ofTheFuture"], "writerFeatures": ["ofTheFuture"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (tmp_path / "t/_delta_log/00000000000000000001.json").write_text(json.dumps(protocol))
    assert "ofTheFuture" in refusal("sql", "select * from t", "--table", f"t={tmp_path / 't'}")


def test_a_feature_that_we_cannot_write_is_named(write, ours, tmp_path):
    rows = pa.table({"id": [1]})
    write_deltalake(tmp_path / "checked", rows)
    DeltaTable(tmp_path / "checked").alter.add_constraint({"positive": "id > 0"})
    assert ours(tmp_path / "checked") == [{"id": 1}]
    assert "checkConstraints" in refusal("table", "compact", tmp_path / "checked")
    for setting, name in {"delta.appendOnly": "appendOnly", "delta.enableChangeDataFeed": "changeDataFeed"}.items():
        write_deltalake(tmp_path / name, rows, configuration={setting: "true"})
        write(rows, tmp_path / name)
        with pytest.raises(AssertionError, match=name):
            write(rows, tmp_path / name, mode="overwrite")
        assert len(theirs(tmp_path / name)) == 2


def test_the_flights_shrink_and_roll_up(anabranch, run_steps, shared, tmp_path):
    source = str(shared / "data/nycflights13/flights.csv.gz")
    db = duckdb.connect()
    db.execute("create table flights as from read_csv(?, nullstr = 'NA')", [source])
    db.execute(f"copy flights to '{tmp_path}/plain.parquet' (compression zstd, compression_level 3)")
    time = {"column": "time_hour", "chunk": "month"}
    rollup = {
        "granularity": "day",
        "by": ["origin"],
        "count": "flights",
        "values": {"distance": "sum", "dep_delay": "max"},
    }
    read = {"read": {"path": source, "null_values": ["NA"]}}
    run_steps(a=read, b={"write": {"table": "flights", "time": time}})
    anabranch("table", "compact", tmp_path / "flights", "--by", "carrier,origin,dest", "--rows", 500_000)
    segments = json.loads(anabranch("table", "segments", tmp_path / "flights", "--json"))
    assert sum(segment["bytes"] for segment in segments) < 0.7 * (tmp_path / "plain.parquet").stat().st_size
    db.register("compacted", DeltaTable(tmp_path / "flights").to_pyarrow_table(engine="datafusion"))
    assert (
        db.sql("(from compacted except all from flights) union all (from flights except all from compacted)").fetchall()
        == []
    )

    for late in ("flight % 3 > 0", "flight % 3 = 0"):
        columns = {"select": ["time_hour", "origin", "distance", "dep_delay"]}
        rolled = {"write": {"table": "rolled", "time": time, "compaction": {"rollup": rollup}}}
        run_steps(a=read, b={"filter": late}, c=columns, d=rolled)
        anabranch("table", "compact", tmp_path / "rolled")
    db.register("rolled", DeltaTable(tmp_path / "rolled").to_pyarrow_table(engine="datafusion"))
    once = "select epoch_us(time_hour) // 86400000000 * 86400000000, origin, sum(distance), max(dep_delay), count(*) from flights group by all"
    twice = "select epoch_us(time_hour), origin, distance, dep_delay, flights from rolled"
    assert sorted(db.sql(twice).fetchall()) == sorted(db.sql(once).fetchall())
