"""Filters skip the row groups of Parquet files that other programs wrote, and keep the rows that DuckDB keeps."""

import json
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from pyarrow import parquet

ROWS, GROUP = 8192, 2048
NUMBERS = range(ROWS)
TABLE = pa.table(
    {
        "id": pa.array(NUMBERS, pa.int64()),
        "unsigned": pa.array([2**63 - 3000 + n for n in NUMBERS], pa.uint64()),
        "money": pa.array([Decimal(n - 3000) / 100 for n in NUMBERS], pa.decimal128(9, 2)),
        "wide": pa.array([Decimal((n - 3000) * 10**20) for n in NUMBERS], pa.decimal128(30, 2)),
        "word": pa.array(["azé€"[n // GROUP] + str(n % 3) for n in NUMBERS]).dictionary_encode(),
        "long": pa.array(["é" * 200 + f"{n:04}" for n in NUMBERS]),
        "seen": pa.array([(n - 3000) * 10**9 + 1000 for n in NUMBERS], pa.timestamp("ns")),
        "late": pa.array([None if n < GROUP else n for n in NUMBERS], pa.int32()),
        "real": pa.array([float("nan") if n == 7 else n for n in NUMBERS], pa.float64()),
    }
)
WRITERS = {
    "pyarrow": lambda file: parquet.write_table(TABLE, file, row_group_size=GROUP),
    "as Spark": lambda file: parquet.write_table(
        TABLE, file, row_group_size=GROUP, use_deprecated_int96_timestamps=True, store_decimal_as_integer=True
    ),
    "without statistics": lambda file: parquet.write_table(TABLE, file, row_group_size=GROUP, write_statistics=False),
    "DuckDB": lambda file: duckdb.from_arrow(TABLE).write_parquet(str(file), row_group_size=GROUP),
}
# Each with the row groups that are left to read in pyarrow's file.
FILTERS = {
    "id between 2047 and 2048": 2,
    "id = 5 or money > 50": 2,
    "unsigned > 9223372036854775807": 3,
    "money < -0.01": 2,
    "wide < 0": 2,
    "word >= 'é'": 2,
    "word like 'z%'": 1,
    f"long = '{'é' * 200}5000'": 1,
    "seen < timestamp '1970-01-01 00:00:00'": 2,
    "late is null": 1,
    "late > 8000": 1,
    "real > 8000": 4,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_no_row_is_skipped_that_a_filter_wants(anabranch, anywhere, tmp_path, writer):
    WRITERS[writer](tmp_path / "t.parquet")
    steps = {}
    for number, condition in enumerate(FILTERS):
        steps[f"read{number}"] = {"read": "t.parquet"}
        steps[f"filter{number}"] = {"filter": condition}
        steps[f"ids{number}"] = {"select": ["id"]}
        steps[f"write{number}"] = {"write": f"{number}.parquet"}
    (tmp_path / "pipeline.yaml").write_text(json.dumps({"steps": steps}, ensure_ascii=False))
    anabranch("run", tmp_path / "pipeline.yaml", "--report", tmp_path / "report.json")

    db = duckdb.connect()
    db.register("arrow", TABLE)
    db.sql("set disabled_optimizers = 'filter_pushdown'")
    for number, condition in enumerate(FILTERS):
        wanted = [row[0] for row in db.sql(f"select id from arrow where {condition} order by id").fetchall()]
        assert wanted and parquet.read_table(tmp_path / f"{number}.parquet")["id"].to_pylist() == wanted, condition
    read = [source["rows"] // GROUP for source in json.loads((tmp_path / "report.json").read_text())["sources"]]
    if writer == "pyarrow":
        assert read == list(FILTERS.values())
    assert (sum(read) < 4 * len(FILTERS)) == (writer != "without statistics")
