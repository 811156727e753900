"""Workbooks of every kind, zips, and the drop folder of `examples/inbox`."""

import csv
import json
import os
import shutil
import subprocess
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
import workbooks
from deltalake import DeltaTable
from pyarrow import parquet

SHOW = {"write": {"path": "-", "format": "jsonl"}}
KINDS = ["xlsx", "xls", "xlsb", "ods"]


def run(pipeline, *flags):
    command = [os.environ["ANABRANCH"], "run", pipeline, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def read(tmp_path):
    """The rows of a read, or its error."""

    def rows(**options):
        (tmp_path / "read.yaml").write_text(json.dumps({"steps": {"source": {"read": options}, "out": SHOW}}))
        done = run(tmp_path / "read.yaml")
        return done.stderr if done.returncode else [json.loads(line) for line in done.stdout.splitlines()]

    return rows


def sheets_of(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_workbook_gives_the_same_rows(read, tmp_path, kind):
    rows = [
        ["Stock, March"],
        [],
        ["code", "count", "price", "since", "seen", "sold"],
        ["007", 4, 12.5, date(2026, 3, 1), datetime.fromisoformat("2026-03-01T14:30:05"), True],
        ["grün", None, 3, date(1999, 12, 31), None, False],
    ]
    workbooks.save(tmp_path / f"a.{kind}", {"stock": rows})
    assert read(path=f"a.{kind}") == [
        {"code": "007", "count": 4, "price": 12.5, "since": "2026-03-01", "seen": "2026-03-01T14:30:05", "sold": True},
        {"code": "grün", "count": None, "price": 3, "since": "1999-12-31", "seen": None, "sold": False},
    ]
    workbooks.save(tmp_path / f"a.{kind}", {"stock": [*rows, ["Total", 4, 15.5]]})
    assert "`skip_footer: 1`" in read(path=f"a.{kind}")


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("kind", KINDS)
def test_a_glob_reads_several_sheets(read, tmp_path, kind):
    sheets = {"Q1": [["n"], [1]], "empty": [], "Q2": [["N"], [2], [3]], "Notes": [["n", "note"], [4, "late"]]}
    workbooks.save(tmp_path / f"a.{kind}", sheets)
    quarters = [{"n": 1, "sheet": "Q1"}, {"n": 2, "sheet": "Q2"}, {"n": 3, "sheet": "Q2"}]
    assert read(path=f"a.{kind}", sheet="q?", sheet_name="sheet") == quarters
    assert "`drift: union`" in read(path=f"a.{kind}", sheet="*")
    assert [row["note"] for row in read(path=f"a.{kind}", sheet="*", drift="union")] == [None, None, None, "late"]


@pytest.mark.usefixtures("anywhere")
def test_several_steps_write_one_workbook(run_steps, tmp_path):
    run_steps(
        numbers={"sql": "select unnest([1, 2, 3]) as n"},
        first={"write": {"path": "a.xlsx", "sheet": "Numbers"}},
        none={"from": "numbers", "filter": "n > 5"},
        second={"write": {"path": "./a.xlsx", "sheet": "None"}},
        words={"from": "numbers", "sql": "select '=' || max(n) as n, true as ok from numbers"},
        third={"write": {"path": "a.xlsx", "sheet": "Words", "header": False}},
    )
    expected = {"Numbers": [("n",), (1,), (2,), (3,)], "None": [("n",)], "Words": [("=3", True)]}
    assert list(sheets_of(tmp_path / "a.xlsx").items()) == list(expected.items())


@pytest.mark.usefixtures("anywhere")
def test_the_files_inside_a_zip_are_read(read, tmp_path):
    parquet.write_table(pa.table({"n": [4]}), tmp_path / "a.parquet")
    workbooks.save(tmp_path / "a.xlsx", {"one": [["n"], [3]]})
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows/2.csv", "n\n2\n")
        archive.writestr("rows/1.csv", "n\n1\n")
        archive.writestr("__MACOSX/rows/._1.csv", b"\0\5")
        archive.write(tmp_path / "a.xlsx", "rows/3.xlsx")
        archive.write(tmp_path / "a.parquet", "typed/a.parquet")
    names = ["1.csv", "2.csv", "3.xlsx"]
    named = [{"n": number, "file": f"a.zip/rows/{name}"} for number, name in enumerate(names, 1)]
    assert read(path="a.zip/rows", file_name="file") == named
    assert read(path="*.zip/**/*.parquet") == [{"n": 4}]
    assert "different formats" in read(path="a.zip")
    assert "holds no file `rows/4.csv`" in read(path="a.zip/rows/4.csv")


def test_a_damaged_or_swollen_zip_is_refused(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "n\n12345\n")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"12345", b"12346"))
    assert "checksum" in read(path="a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.parquet", bytes(100 << 20))
    assert "more than 200 times its size" in read(path="a.zip")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_with_two_files_of_one_name_is_refused(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "n\n1\n")
        archive.writestr("a.csv", "n\n2\n")
    assert "same name" in read(path="a.zip")


@pytest.mark.usefixtures("anywhere")
def test_the_inbox_example(tmp_path):
    folder = shutil.copytree(Path(__file__).parent.parent / "examples/inbox", tmp_path / "inbox")
    pipeline, out = folder / "inbox.yaml", folder / "out"
    delivered = sorted(os.listdir(folder / "in"))

    def loaded():
        return DeltaTable(out / "orders").to_pyarrow_table().sort_by("id").to_pydict()

    assert run(pipeline, "--run-id", "strict", "--param", "max_errors=0").returncode == 1
    assert [row["column"] for row in csv.DictReader((out / "rejects/strict.csv").open())] == ["quantity"]
    assert sorted(os.listdir(folder / "in")) == delivered
    assert os.listdir(out) == ["rejects"]

    done = run(pipeline, "--run-id", "first")
    assert done.returncode == 0, done.stderr
    assert (os.listdir(folder / "in"), sorted(os.listdir(out / "archive"))) == ([], delivered)
    assert loaded()["id"] == [1, 3, 4, 5, 6, 7]
    assert loaded()["Discount"] == [None, None, 0.1, None, None, None]
    assert loaded()["note"] == [None, None, None, None, "by Friday", None]
    assert sorted(os.listdir(out / "confirmations/first")) == ["bakery.xlsx", "harbour.xlsx", "mill.xlsx"]
    mill = sheets_of(out / "confirmations/first/mill.xlsx")
    assert [row[0] for row in mill["Orders"]] == ["id", 3, 6]
    assert mill["Summary"] == [("customer", "orders", "amount"), ("mill", 2, 85)]

    # An empty inbox, a file that is sent again, and one that lacks columns.
    assert run(pipeline).returncode == 0
    shutil.copy(out / "archive" / delivered[0], folder / "in")
    (folder / "in/late.csv").write_text("id,customer,price\n8,mill,1.50\n")
    done = run(pipeline, "--run-id", "second")
    assert done.returncode == 0, done.stderr
    assert loaded()["id"] == [1, 3, 4, 5, 6, 7, 8]
    assert loaded()["price"][-1] == Decimal("1.50")
    assert (os.listdir(folder / "in"), os.listdir(out / "confirmations/second")) == ([], ["mill.xlsx"])
