"""Parquet, Arrow and Delta files with rare types keep their values, or are refused by column."""

import json
import os
import shutil
import subprocess
from datetime import UTC, date, datetime, time, timedelta
from uuid import UUID

import duckdb
import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet


@pytest.fixture
def files(shared):
    return shared / "faults/files"


@pytest.fixture
def rows(anabranch):
    def query(path, sql="from t"):
        printed = anabranch("sql", sql, "--table", f"t={path}", "--format", "jsonl")
        return [json.loads(line) for line in printed.splitlines()]

    return query


@pytest.fixture
def refusal(tmp_path):
    def run(**steps):
        (tmp_path / "refused.yaml").write_text(json.dumps({"steps": steps}))
        command = [os.environ["ANABRANCH"], "run", tmp_path / "refused.yaml"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode in (1, 2), done.stderr
        assert "panic" not in done.stderr
        return done.stderr

    return run


def test_computed_times_reach_parquet_as_times(run_steps, tmp_path):
    query = """select from_unixtime(86400) a, cast('2026-03-01 10:00:00' as timestamp(0)) b, to_timestamp(1.5) c,
        [from_unixtime(0)] l, timestamp '2026-03-02 00:00:00' - timestamp '2026-03-01 12:00:00' d"""
    run_steps(times={"sql": query}, out={"write": "out.parquet"})
    times = [datetime.fromisoformat(text) for text in ("1970-01-02", "2026-03-01T10", "1970-01-01T00:00:01.5Z")]
    start = [datetime.fromisoformat("1970-01-01")]
    assert duckdb.sql(f"select a, b, c, l from '{tmp_path}/out.parquet'").fetchall() == [(*times, start)]
    table = parquet.read_table(tmp_path / "out.parquet")
    assert table.schema.field("c").type == pa.timestamp("us", "UTC")
    assert table["d"].to_pylist() == [timedelta(hours=12)]


def test_odd_units_reach_parquet_as_times(run_steps, files, tmp_path):
    run_steps(source={"read": str(files / "odd-times.arrow")}, out={"write": "out.parquet"})
    assert duckdb.sql(f"from '{tmp_path}/out.parquet'").fetchall() == [(date(2026, 3, 1), time(12, 30))]


def test_struct_fields_are_matched_by_name(run_steps, refusal, files):
    out = {"write": {"path": "-", "format": "jsonl"}}
    both = ['{"s":{"net":1,"tax":2,"refund":null}}', '{"s":{"net":10,"tax":null,"refund":30}}']
    folder = files / "struct-fields"
    assert run_steps(source={"read": str(folder)}, out=out).splitlines() == both

    def union(folder):
        reads = {name: {"read": str(folder / f"{name[-1]}.parquet")} for name in ("file1", "file2")}
        return {**reads, "all": {"from": list(reads), "union": {}}, "out": out}

    assert run_steps(**union(folder)).splitlines() == both
    assert "`s`" in refusal(source={"read": str(files / "struct-types")}, out=out)
    assert "`s`" in refusal(**union(files / "struct-types"))
    declared = {"path": str(files / "struct-types"), "columns": {"s": "struct<code text>"}}
    assert run_steps(source={"read": declared}, out=out).split() == ['{"s":{"code":"1"}}', '{"s":{"code":"007"}}']


def test_the_last_day_of_spark_holds_at_any_depth(rows, files):
    last = "9999-12-31T00:00:00Z"
    assert rows(files / "int96-table") == [{"top": last, "s": {"valid_to": last}, "l": [last]}]


def test_an_interval_keeps_its_months(run_steps, files, tmp_path):
    run_steps(source={"read": str(files / "interval.parquet")}, out={"write": "out.parquet"})
    assert duckdb.sql(f"select term::text from '{tmp_path}/out.parquet'").fetchall() == [("1 year 2 months 3 days",)]


def test_a_uuid_stays_one(run_steps, files, tmp_path):
    source = {"read": str(files / "uuid.parquet")}
    printed = run_steps(source=source, out={"write": "out.parquet"}, shown={"from": "source", "write": "-"})
    assert printed == "id\n00112233-4455-6677-8899-aabbccddeeff\n"
    assert duckdb.sql(f"from '{tmp_path}/out.parquet'").fetchall() == [(UUID(printed.split()[1]),)]


@pytest.mark.parametrize(
    ("file", "cause"), [("big-endian.arrows", "endian"), ("int128.parquet", "int128.parquet"), ("union.arrow", "`u`")]
)
def test_what_cannot_be_read_exactly_is_refused(refusal, files, file, cause):
    assert cause in refusal(source={"read": str(files / file)}, out={"write": "out.parquet"})


def test_a_list_of_dictionary_values_is_written(run_steps, files, tmp_path):
    run_steps(source={"read": str(files / "tags.arrow")}, out={"write": "out.parquet"})
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == [{"tags": ["a"]}]


def test_maps_mixed_times_and_void_columns_are_read(rows, files):
    assert rows(files / "map.parquet") == [{"m": {"1": "a"}}]
    assert rows(files / "date-and-time") == [{"t": "9999-12-31T00:00:00"}, {"t": "2026-01-01T05:00:00"}]
    assert rows(files / "void-table", "select * from t where v is null") == [{"id": 1, "v": None}]


def test_a_unit_in_a_number_format_makes_no_date(rows, files):
    assert rows(files / "number-formats.xlsx") == [{"price": 1500.5, "weight": 75.5, "founded": "1850-05-01"}]


def test_an_unsigned_field_stays_one(run_steps, rows, tmp_path):
    greatest = 2**64 - 1
    parquet.write_table(pa.table({"s": pa.array([(greatest,)], pa.struct({"v": pa.uint64()}))}), tmp_path / "a.parquet")
    assert run_steps(source={"read": "a.parquet"}, flat={"flatten": {}}, out={"write": "-"}) == f"v\n{greatest}\n"
    assert rows(tmp_path / "a.parquet", "select s['v'] as v from t") == [{"v": greatest}]


def test_a_glob_over_a_table_is_refused(refusal, files, tmp_path):
    shutil.copytree(files / "void-table", tmp_path / "lake")
    for glob in ("lake/*.parquet", "**/*.parquet"):
        assert "table" in refusal(source={"read": glob}, out={"write": "-"})


def test_a_partition_of_a_timestamp_names_its_zone(run_steps, tmp_path):
    first = pa.table({"at": [datetime(2026, 3, 1, 10, tzinfo=UTC)], "n": [1]})
    write_deltalake(tmp_path / "lake", first, partition_by=["at"])
    query = "select cast('2026-03-02T11:30:00+01:00' as timestamptz) as at, 2 as n"
    run_steps(new={"sql": query}, out={"write": {"table": "lake"}})
    commit = (tmp_path / "lake/_delta_log/00000000000000000001.json").read_text().splitlines()
    values = [action["add"]["partitionValues"] for action in map(json.loads, commit) if "add" in action]
    assert values == [{"at": "2026-03-02T10:30:00.000000Z"}]
    found = DeltaTable(tmp_path / "lake").to_pyarrow_table().sort_by("n")
    assert found["at"].to_pylist()[1] == datetime(2026, 3, 2, 10, 30, tzinfo=UTC)


def test_other_programs_read_a_folder_of_ours_by_its_name(run_steps, tmp_path):
    for number in (1, 2):
        run_steps(row={"sql": f"select {number} as n"}, out={"write": {"path": "out/", "mode": "append"}})
    assert polars.read_parquet(f"{tmp_path}/out/")["n"].sort().to_list() == [1, 2]
    assert sorted(parquet.read_table(tmp_path / "out")["n"].to_pylist()) == [1, 2]
    assert sorted(duckdb.sql(f"from '{tmp_path}/out/*.parquet'").fetchall()) == [(1,), (2,)]
