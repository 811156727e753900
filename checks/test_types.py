"""Random nested schemas and values go through every reader and writer, and come back equal or are refused by column.
Set SEEDS to try more of them."""

import csv
import json
import os
import re
import subprocess
from decimal import Decimal
from random import Random
from xml.sax.saxutils import escape

import duckdb
import openpyxl
import polars
import pyarrow as pa
import pytest
import workbooks
from arrow_values import DECLARED, LEAVES, NANOS, is_list, leaves_of, plain, random_array, random_type
from deltalake import DeltaTable, write_deltalake
from pyarrow import csv as arrow_csv
from pyarrow import ipc, parquet, types

SEEDS = range(int(os.environ.get("SEEDS", "12")))
ROWS = 12


def random_table(random, leaves, depth=3, columns=10):
    # A slice starts inside its buffers.
    kinds = [random_type(random, leaves, depth) for _ in range(columns)]
    arrays = {f"c{at}": random_array(random, kind, ROWS + 1).slice(1) for at, kind in enumerate(kinds)}
    return pa.table({"id": range(ROWS), **arrays})


def copy(folder, read, write, names):
    """Copies as many columns as it can, and returns those that were refused."""
    refused = []
    while True:
        kept = [name for name in names if name not in refused]
        steps = {"source": {"read": read}, "some": {"select": kept}, "out": {"write": write}}
        (folder / "copy.yaml").write_text(json.dumps({"steps": steps}))
        command = [os.environ["ANABRANCH"], "run", "copy.yaml", "--batch-size", "5"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return refused
        named = [name for name in kept if f"`{name}`" in done.stderr]
        assert named, done.stderr
        assert "panic" not in done.stderr
        refused += named


def save_parquet(random, table, folder):
    def is_storable(name):
        try:
            parquet.write_table(table.select([name]), folder / "in.parquet")
            parquet.read_table(folder / "in.parquet")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid, OSError):
            return False
        return True

    table = table.select([name for name in table.column_names if is_storable(name)])
    options = {
        "use_dictionary": [True, False],
        "data_page_version": ["1.0", "2.0"],
        "store_decimal_as_integer": [True, False],
        "use_compliant_nested_type": [True, False],
        "row_group_size": [5, 100],
        "compression": ["none", "snappy", "zstd", "gzip", "lz4", "brotli"],
    }
    parquet.write_table(table, folder / "in.parquet", **{key: random.choice(some) for key, some in options.items()})
    return "in.parquet", table


def save_arrow(random, table, folder):
    options = ipc.IpcWriteOptions(compression=random.choice([None, "zstd", "lz4"]))
    with random.choice([ipc.new_file, ipc.new_stream])(folder / "in.arrow", table.schema, options=options) as file:
        file.write_table(table, max_chunksize=7)
    return "in.arrow", table


def is_beyond_delta(kind):
    tests = [types.is_time, types.is_duration, types.is_interval, types.is_null]
    is_fine = types.is_timestamp(kind) and kind.unit == "ns"
    return any(test(kind) for test in tests) or is_fine or types.is_decimal(kind) and kind.precision > 38


def assert_same(found, table, refused):
    assert found.column_names == [name for name in table.column_names if name not in refused]
    for name in found.column_names:
        assert plain(found[name]) == plain(table[name]), (name, table[name].type)


def assert_same_in_other_readers(folder, file, table):
    """Where a reader cannot give pyarrow's own file back exactly, nothing is asked of it."""
    readers = {
        "parquet": [
            lambda path, name: duckdb.sql(f"select {name} from '{path}'").to_arrow_table()[name],
            lambda path, name: polars.read_parquet(path, columns=[name]).to_arrow()[name],
        ],
        "arrow": [lambda path, name: polars.read_ipc(path, columns=[name]).to_arrow()[name]],
    }
    kind = file.split(".")[-1]
    for name in table.column_names:
        for read in readers[kind]:
            try:
                save_as(table.select([name]), folder / f"theirs.{kind}")
                is_exact = plain(read(folder / f"theirs.{kind}", name)) == plain(table[name])
            except (Exception, polars.exceptions.PanicException):  # noqa: BLE001
                is_exact = False
            if is_exact:
                assert plain(read(folder / file, name)) == plain(table[name]), (name, table[name].type)


def save_as(table, path):
    if path.suffix == ".parquet":
        return parquet.write_table(table, path)
    with ipc.new_file(path, table.schema) as file:
        return file.write_table(table)


@pytest.mark.parametrize("save", [save_parquet, save_arrow])
@pytest.mark.parametrize("seed", SEEDS)
def test_typed_files_come_back_equal(tmp_path, seed, save):
    random = Random(f"{seed} {save.__name__}")
    source, table = save(random, random_table(random, LEAVES), tmp_path)

    assert copy(tmp_path, source, "out.arrow", table.column_names) == []
    assert_same(ipc.open_file(tmp_path / "out.arrow").read_all(), table, [])

    assert copy(tmp_path, source, "out.parquet", table.column_names) == []
    # Of the three readers, only DuckDB knows Parquet's intervals.
    intervals = [field.name for field in table.schema if any(map(types.is_interval, leaves_of(field.type)))]
    others = [name for name in table.column_names if name not in intervals]
    assert_same(parquet.read_table(tmp_path / "out.parquet", columns=others), table, intervals)
    for name in intervals:
        assert copy(tmp_path, "out.parquet", "back.arrow", [name]) == []
        assert plain(ipc.open_file(tmp_path / "back.arrow").read_all()[name]) == plain(table[name])

    for file in ("some.parquet", "some.arrow"):
        assert copy(tmp_path, source, file, others) == []
        assert_same_in_other_readers(tmp_path, file, table.select(others))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_holds_each_value_or_refuses_its_column(tmp_path, seed):
    random = Random(seed)
    source, table = save_arrow(random, random_table(random, LEAVES), tmp_path)
    refused = copy(tmp_path, source, {"table": "lake"}, table.column_names)
    assert all(any(map(is_beyond_delta, leaves_of(table[name].type))) for name in refused)
    assert_same(DeltaTable(tmp_path / "lake").to_pyarrow_table().sort_by("id"), table, refused)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_of_delta_rs_comes_back_equal(tmp_path, seed):
    table = random_table(Random(seed), [*DECLARED, pa.int8(), pa.float32(), pa.binary()])
    # delta-rs aborts on a slice.
    write_deltalake(tmp_path / "lake", table.take(list(range(ROWS))))
    assert copy(tmp_path, {"table": "lake"}, "out.arrow", table.column_names) == []
    assert_same(ipc.open_file(tmp_path / "out.arrow").read_all(), table, [])


def from_text(value, kind):
    """What `arrow_values.plain` gives for the `value` that JSON, CSV or a cell holds."""
    if value is None:
        return None
    if kind == pa.uuid() or kind == pa.json_():
        return value
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return from_text(value, kind.value_type)
    if kind.num_fields and isinstance(value, str):
        return from_text(json.loads(value, parse_float=Decimal), kind)
    if types.is_struct(kind):
        return {name: from_text(part, kind.field(name).type) for name, part in value.items()}
    if types.is_map(kind):
        return [(from_text(key, kind.key_type), from_text(part, kind.item_type)) for key, part in value.items()]
    if is_list(kind):
        return [from_text(item, kind.value_type) for item in value]
    return leaf_from_text(str(value), kind)


def leaf_from_text(text, kind):
    def nanos(seconds):
        return int(Decimal(seconds or 0) * NANOS["s"])

    if types.is_boolean(kind):
        return {"true": True, "false": False}[text.lower()]
    if types.is_integer(kind) or types.is_decimal(kind):
        return Decimal(text)
    if types.is_floating(kind):
        return plain(pa.array([float(text)], pa.float64() if kind == pa.float64() else pa.float32()))[0]
    if types.is_date(kind):
        return plain(pa.array([text[:10]]).cast(pa.date32()))[0]
    if types.is_timestamp(kind):
        whole, _, fraction = text.removesuffix("Z").partition(".")
        seconds = pa.array([whole]).cast(pa.timestamp("s"))[0].value
        return ("instant" if kind.tz else "timestamp", seconds * NANOS["s"] + nanos(f"0.{fraction}"))
    if types.is_time(kind):
        hours, minutes, seconds = text.split(":")
        return ("time", nanos(int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)))
    if types.is_duration(kind):
        sign, seconds = re.fullmatch(r"(-?)P(?:0D|T([\d.]+)S)", text).groups()
        return ("duration", nanos(seconds) * (-1 if sign else 1))
    if types.is_interval(kind):
        parts = {unit: Decimal(amount) for amount, unit in re.findall(r"([\d.]+) (\w+)", text)}
        seconds = parts.get("hours", 0) * 3600 + parts.get("mins", 0) * 60 + parts.get("secs", 0)
        return ("interval", parts.get("mons", 0), parts.get("days", 0), nanos(seconds))
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return text if is_text else bytes.fromhex(text)


def load_csv(path):
    options = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(next(csv.reader(path.open())), pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    return arrow_csv.read_csv(path, None, arrow_csv.ParseOptions(newlines_in_values=True), options).to_pylist()


def load_xlsx(path):
    names, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


LOADERS = {
    "csv": load_csv,
    "json": lambda path: json.loads(path.read_text(), parse_float=Decimal),
    "jsonl": lambda path: [json.loads(line, parse_float=Decimal) for line in path.read_text().split("\n") if line],
    "xlsx": load_xlsx,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_text_and_cells_spell_each_value_exactly(tmp_path, seed):
    random = Random(f"{seed} spelt")
    source, table = save_arrow(random, random_table(random, LEAVES), tmp_path)
    for extension, load in LOADERS.items():
        assert copy(tmp_path, source, f"out.{extension}", table.column_names) == []
        rows = load(tmp_path / f"out.{extension}")
        for field in table.schema:
            expected = plain(table[field.name])
            if extension == "xlsx":
                # An empty cell stands for the empty text too, and a zero has no sign.
                expected = [None if value in ("", b"") else "0.0" if value == "-0.0" else value for value in expected]
            assert [from_text(row[field.name], field.type) for row in rows] == expected, (extension, field)


def declared(kind):
    if types.is_struct(kind):
        return f"struct<{', '.join(f'{json.dumps(part.name, ensure_ascii=False)} {declared(part.type)}' for part in kind)}>"
    if types.is_map(kind):
        return f"map<{declared(kind.key_type)}, {declared(kind.item_type)}>"
    return f"list<{declared(kind.value_type)}>" if is_list(kind) else DECLARED[kind]


def save_with_duckdb(table, path):
    options = {".json": "(array true)", ".jsonl": "(format json)"}[path.suffix]
    with duckdb.connect() as db:
        db.sql("set timezone = 'UTC'")
        db.register("rows", table)
        db.sql(f"copy rows to '{path}' {options}")
    # DuckDB leaves these words bare, which is not JSON.
    path.write_text(re.sub("NaN|-?Infinity", r'"\g<0>"', path.read_text()))


def as_texts(table):
    """No format below can tell the empty text from null, or keeps spaces at the ends."""
    return [[text and text.strip() for text in column.cast(pa.string()).to_pylist()] for column in table.columns]


def save_xml(table, path):
    def element(name, text):
        return f"<{name}>{escape(text)}</{name}>" if text else ""

    rows = ("".join(map(element, table.column_names, row)) for row in zip(*as_texts(table), strict=True))
    path.write_text(f"<rows>{''.join(f'<row>{row}</row>' for row in rows)}</rows>")


def save_fixed(table, path):
    lines = ("".join((text or "").ljust(400) for text in row) for row in zip(*as_texts(table), strict=True))
    path.write_text("".join(f"{line}\n" for line in lines))


def save_cells(table, path):
    workbooks.save(path, {"rows": [table.column_names, *zip(*as_texts(table), strict=True)]})


@pytest.mark.parametrize("seed", SEEDS)
def test_declared_types_read_json_exactly(tmp_path, seed):
    random = Random(f"{seed} declared")
    table = random_table(random, list(DECLARED))
    file = random.choice(["in.json", "in.jsonl"])
    save_with_duckdb(table, tmp_path / file)
    columns = {field.name: declared(field.type) for field in table.schema}
    assert copy(tmp_path, {"path": file, "columns": columns}, "out.parquet", table.column_names) == []
    assert_same(parquet.read_table(tmp_path / "out.parquet"), table, [])

    # Nested values are JSON in a CSV file too.
    assert copy(tmp_path, "out.parquet", "out.csv", table.column_names) == []
    assert copy(tmp_path, {"path": "out.csv", "columns": columns}, "back.parquet", table.column_names) == []
    assert_same(parquet.read_table(tmp_path / "back.parquet"), table, [])


@pytest.mark.parametrize("extension", ["csv", "xml", "fixed", "xlsx", "xls", "xlsb", "ods"])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_declared_types_read_flat_files_exactly(tmp_path, seed, extension):
    table = random_table(Random(f"{seed} {extension}"), list(DECLARED), depth=0)
    read = {"path": f"in.{extension}", "columns": {field.name: declared(field.type) for field in table.schema}}
    if extension != "csv":
        for at, field in enumerate(table.schema):
            if field.type == pa.string():
                texts = [text and text.strip(" =").replace("\n", " ") or None for text in table[at].to_pylist()]
                table = table.set_column(at, field, pa.array(texts, pa.string()))
    if extension == "fixed":
        read |= {"format": "fixed", "widths": dict.fromkeys(table.column_names, 400)}
    save = {"csv": arrow_csv.write_csv, "xml": save_xml, "fixed": save_fixed}.get(extension, save_cells)
    save(table, tmp_path / read["path"])
    assert copy(tmp_path, read, "out.parquet", table.column_names) == []
    assert_same(parquet.read_table(tmp_path / "out.parquet"), table, [])
