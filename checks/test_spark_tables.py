"""Delta tables with deletion vectors and column mapping. They are built here after Delta's PROTOCOL.md, and delta-rs
says what they hold."""

import json
import struct
import uuid
import zlib
from base64 import b85encode

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from pyarrow import parquet

BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
ROWS = 1000
DELETED = [0, 1, 99, 100, 101, 500, *range(700, 800), 999]


def z85(data):
    return b85encode(data, pad=True).translate(bytes.maketrans(BASE85, Z85)).decode()


def bitmap(rows):
    """One 32-bit Roaring bitmap with one array container."""
    roaring = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    return struct.pack("<IQI", 1681511377, 1, 0) + roaring


def deletion_vector(folder, storage):
    data = bitmap(DELETED)
    vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": len(DELETED)}
    if storage == "i":
        return vector | {"pathOrInlineDv": z85(data)}
    name = uuid.UUID(int=7)
    framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (folder / f"deletion_vector_{name}.bin").write_bytes(framed)
    return vector | {"pathOrInlineDv": z85(name.bytes), "offset": 1}


def create(folder, fields, features, configuration, segment, partitioned_by=()):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": str(uuid.UUID(int=1)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partitioned_by),
        "configuration": configuration,
    }
    size = (folder / "a.parquet").stat().st_size
    add = {"path": "a.parquet", "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": True}
    actions = [{"protocol": protocol}, {"metaData": metadata}, {"add": add | segment}]
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log/00000000000000000000.json").write_text("\n".join(map(json.dumps, actions)))


def column(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture
def agreed(anabranch, lake):
    """The rows of a query, on which Anabranch and delta-rs must agree."""

    def query(sql="select * from t order by id"):
        printed = anabranch("sql", sql, "--table", f"t={lake}", "--format", "jsonl", "--batch-size", "64")
        theirs = pa.table(QueryBuilder().register("t", DeltaTable(lake)).execute(sql).read_all()).to_pylist()
        assert [json.loads(line) for line in printed.splitlines()] == theirs
        return theirs

    return query


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("storage", ["u", "i"])
def test_deleted_rows_stay_deleted(anabranch, run_steps, agreed, lake, storage):
    parquet.write_table(pa.table({"id": range(ROWS), "n": [0] * ROWS}), lake / "a.parquet", row_group_size=100)
    stats = {"numRecords": ROWS, "minValues": {"id": 0}, "maxValues": {"id": ROWS - 1}, "tightBounds": False}
    segment = {"deletionVector": deletion_vector(lake, storage), "stats": json.dumps(stats)}
    fields = [column("id", "long"), column("n", "long")]
    create(lake, fields, ["deletionVectors"], {"delta.enableDeletionVectors": "true"}, segment)
    ids = sorted(set(range(ROWS)) - set(DELETED))

    def assert_holds(ids):
        assert [row["id"] for row in agreed()] == ids
        assert agreed("select count(*) as n from t") == [{"n": len(ids)}]
        later = agreed("select id from t where id between 499 and 801 order by id")
        assert [row["id"] for row in later] == [one for one in ids if 499 <= one <= 801]

    assert_holds(ids)
    run_steps(new={"sql": "select 2000 as id, 1 as n"}, out={"write": {"table": "lake"}})
    assert_holds([*ids, 2000])
    if storage == "u":
        upsert = {"table": "lake", "mode": "upsert", "key": ["id"]}
        run_steps(new={"sql": "select unnest([2, 500]) as id, 1 as n"}, out={"write": upsert})
        ids = sorted([*ids, 500])
        assert_holds([*ids, 2000])
    anabranch("table", "compact", lake)
    anabranch("table", "vacuum", lake, "--retain", "0s", "--force")
    assert_holds([*ids, 2000])
    assert not (lake / "a.parquet").exists()


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_read_and_written(anabranch, run_steps, agreed, lake, mode):
    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    # The table has since dropped the column 6, and renamed others.
    address = pa.struct([stored(4, pa.string()), stored(3, pa.string())])
    schema = pa.schema([stored(1, pa.int64()), stored(2, address), stored(6, pa.string())])
    parquet.write_table(pa.table([[1], [("0150", "Oslo")], ["dropped"]], schema), lake / "a.parquet")
    parts = {"type": "struct", "fields": [column("city", "string", 3), column("zip code", "string", 4)]}
    fields = [column("id", "long", 1), column("to", parts, 2), column("shop", "string", 5)]
    configuration = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "6"}
    create(lake, fields, ["columnMapping"], configuration, {"partitionValues": {"col-5": "north"}}, ["shop"])
    first = {"id": 1, "to": {"city": "Oslo", "zip code": "0150"}, "shop": "north"}
    assert agreed() == [first]

    query = "select unnest([2, 3]) as id, named_struct('zip code', '5003', 'city', 'Bergen') as \"to\", 'north' as shop"
    run_steps(new={"sql": query}, out={"write": {"table": "lake"}})
    run_steps(new={"sql": "select 4 id, 'south' shop, 7 n"}, out={"write": {"table": "lake", "new_columns": "add"}})
    bergen = {"to": {"city": "Bergen", "zip code": "5003"}, "shop": "north", "n": None}
    rows = [first | {"n": None}, {"id": 2} | bergen, {"id": 3} | bergen, {"id": 4, "to": None, "shop": "south", "n": 7}]
    assert agreed() == rows
    anabranch("table", "compact", lake, "--scheme", "range", "--by", "id")
    assert agreed() == rows
    assert agreed("select * from t where id > 2 and shop = 'north'") == rows[2:3]
    assert DeltaTable(lake).metadata().configuration["delta.columnMapping.maxColumnId"] == "7"
