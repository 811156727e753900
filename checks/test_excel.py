"""openpyxl reads the workbooks that we write, and writes those that we read."""

import json
import os
import resource
import struct
import subprocess
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import workbooks
from openpyxl.utils.datetime import CALENDAR_MAC_1904

STOCK = [["item", "count", "since"], ["rope", 4, date(2026, 3, 1)], ["tarp", 10, date(2026, 3, 15)]]
STOCK_ROWS = [{"item": "rope", "count": 4, "since": "2026-03-01"}, {"item": "tarp", "count": 10, "since": "2026-03-15"}]
MEMORY_CAP = 1 << 30


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    """Saves a workbook, if one is given, and runs a `read` of it under a memory cap."""

    def run(book=None, **options):
        if book:
            book.save(tmp_path / "in.xlsx")
        steps = {"in": {"read": {"path": "in.xlsx", **options}}, "out": {"write": {"path": "-", "format": "jsonl"}}}
        (tmp_path / "read.yaml").write_text(json.dumps({"steps": steps}))
        done = subprocess.run(
            [os.environ["ANABRANCH"], "run", "-q", "--threads", "1", tmp_path / "read.yaml"],
            capture_output=True,
            text=True,
            check=False,
            timeout=60,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        )
        assert done.returncode in (0, 1, 2), done.stderr
        rows = [json.loads(line) for line in done.stdout.splitlines()] if done.returncode == 0 else None
        return rows, " ".join(done.stderr.split())

    return run


def test_every_kind_of_cell_is_read(read):
    columns = {
        "whole": ([1, -(2**53)], [1, -(2**53)]),
        "real": ([0.1, 1e300], [0.1, 1e300]),
        "tiny": ([1e-7, 5], [1e-7, 5.0]),
        "truth": ([True, False], [True, False]),
        "day": ([date(1900, 2, 28), date(9999, 12, 31)], ["1900-02-28", "9999-12-31"]),
        "at": (
            [datetime.fromisoformat("2026-03-01T23:59:59.123"), date(2026, 3, 2)],
            ["2026-03-01T23:59:59.123", "2026-03-02T00:00:00"],
        ),
        "clock": ([time(9, 30), timedelta(hours=36, seconds=5)], ["09:30:00", "36:00:05"]),
        "code": (["0042", "42"], ["0042", "42"]),
        "mixed": ([7, "NA"], ["7", "NA"]),
        "typed_day": (["15.03.2026", date(2026, 3, 1)], ["2026-03-15", "2026-03-01"]),
        "words": ([" a\n<é> ", None], [" a\n<é> ", None]),
    }
    rows, _ = read(workbook([list(columns), *zip(*(cells for cells, _ in columns.values()))]))
    assert json.dumps(rows) == json.dumps([{name: both[1][row] for name, both in columns.items()} for row in (0, 1)])


def test_dates_count_from_the_workbooks_own_epoch(read):
    book = workbook(STOCK)
    book.epoch = CALENDAR_MAC_1904
    assert read(book) == (STOCK_ROWS, "")


def test_a_decimal_gets_the_digits_that_excel_shows(read):
    assert read(workbook([["sum"], [3.300000000000003]]), columns={"sum": "decimal(4,2)"}) == ([{"sum": 3.3}], "")
    rows, said = read(workbook([["sum"], [3.305]]), columns={"sum": "decimal(4,2)"})
    assert rows is None and "row 2, column `sum`: `3.305` cannot be read" in said


def test_numbers_in_text_cells_take_a_type_and_a_decimal_mark(read):
    book = workbook([["typed", "mixed"], [1.234, "1.234,5"], [2, 0.1 + 0.2]])
    rows = [{"typed": 1.234, "mixed": 1234.5}, {"typed": 2, "mixed": 0.3}]
    assert read(book, columns={"mixed": "decimal(6,2)"}, decimal_mark=",") == (rows, "")
    rows, said = read(columns={"mixed": "decimal(6,2)"})
    assert rows is None and "`decimal_mark`" in said


@pytest.mark.parametrize(
    "above",
    [
        [["Stock"]],
        [[], ["Stock"], [], []],
        [["Stock", *[None] * 9, "page 1"], []],
        [["Made by", "Ann"], ["On", date(2026, 4, 1)], []],
    ],
)
@pytest.mark.parametrize("indent", [0, 4])
def test_a_title_is_skipped(read, above, indent):
    book = workbook(above + [[None] * indent + row for row in STOCK])
    book.active.cell(50, 20).number_format = "0.00"
    rows, said = read(book)
    assert rows == STOCK_ROWS and "a title above the header was skipped" in said
    assert read(skip_rows=len(above)) == (STOCK_ROWS, "")


def test_rows_that_may_be_no_data_are_named(read):
    assert "`skip_footer: 1`" in read(workbook([*STOCK, [], ["Total", 14]]))[1]
    assert read(skip_footer=1) == (STOCK_ROWS, "")
    assert "`skip_rows`" in read(workbook([["what", "how many", "when"], *STOCK]))[1]
    assert read(skip_rows=1) == (STOCK_ROWS, "")
    assert "`header: false`" in read(workbook(STOCK[1:]))[1]
    assert read(header=False, columns={"item": "text", "count": "int", "since": "date"}) == (STOCK_ROWS, "")


def test_the_first_visible_sheet_is_the_default(read):
    book = workbook([["secret"], [1]])
    book.active.sheet_state = "hidden"
    for row in STOCK:
        (book["Stock"] if "Stock" in book else book.create_sheet("Stock")).append(row)
    book.active = 1
    assert read(book) == (STOCK_ROWS, "")
    assert read(sheet="sheet") == ([{"secret": 1}], "")
    book.create_sheet("Notes")
    assert "only the first sheet, `Stock`, was read" in read(book)[1]


def test_a_cell_with_no_value_is_no_null(read):
    rows, said = read(workbook([["id", "n"], [1, 2], [2, "#DIV/0!"]]))
    assert rows is None and "row 3, column `n`: the cell holds the error `#DIV/0!`" in said
    assert read(null_values=["#DIV/0!"]) == ([{"id": 1, "n": 2}, {"id": 2, "n": None}], "")
    rows, said = read(workbook([["id", "n"], [1, "=A2*2"]]))
    assert rows is None and "row 2, column `n`: the cell has a formula whose result was not saved" in said


def test_a_late_value_widens_its_column(read):
    rows, _ = read(workbook([list("abcdefghij"), *[[4] * 10] * 5001, [2.6, "7", *[4] * 8]]))
    assert [(row["a"], row["b"]) for row in rows[-2:]] == [(4, "4"), (2.6, "7")]


def test_a_late_cell_beside_the_table_is_refused(read):
    rows, said = read(workbook([["a", "b"], *[[1, 2]] * 200, [1, 2, "note"]]))
    assert rows is None and "row 202: the row has a cell that is below no header" in said


def test_cells_are_written_with_their_types(run_steps, tmp_path, anywhere):
    cases = [
        ("text", "=1+1", "=1+1", "s"),
        ("text", "0042", "0042", "s"),
        ("text", " <script>\n& ", " <script>\n& ", "s"),
        ("text", "NULL", "NULL", "s"),
        ("text", None, None, "n"),
        ("boolean", "false", False, "b"),
        ("int", "-7", -7, "n"),
        ("bigint", "999999999999999", 999999999999999, "n"),
        ("bigint", "9007199254740993", "9007199254740993", "s"),
        ("double", "0.30000000000000004", 0.30000000000000004, "n"),
        ("double", "NaN", "NaN", "s"),
        ("decimal(8,2)", "12.50", 12.5, "n"),
        ("decimal(21,20)", "0.33333333333333333333", "0.33333333333333333333", "s"),
        ("date", "2026-03-01", datetime.fromisoformat("2026-03-01"), "d"),
        ("date", "1899-12-31", "1899-12-31", "s"),
        ("timestamp", "2026-03-01 10:00:00.123", datetime.fromisoformat("2026-03-01T10:00:00.123"), "d"),
        ("timestamp", "2026-03-01 10:00:00.000001", "2026-03-01T10:00:00.000001", "s"),
        ("timestamptz", "2026-03-01T12:00:00+02:00", datetime.fromisoformat("2026-03-01T10:00:00"), "d"),
        ("binary", "00ff", "00ff", "s"),
    ]
    columns = {f"=c{index}": case[0] for index, case in enumerate(cases)}
    rows = {"columns": columns, "values": [[case[1] for case in cases]]}
    run_steps(values={"rows": rows}, out={"write": {"path": "out.xlsx", "sheet": "All types"}})
    header, cells = openpyxl.load_workbook(tmp_path / "out.xlsx")["All types"].rows
    assert [(cell.value, cell.data_type) for cell in header] == [(name, "s") for name in columns]
    assert [(cell.value, cell.data_type) for cell in cells] == [case[2:] for case in cases]


def craft(path, rows, texts="", dimension="A1"):
    """Saves a workbook whose sheet and shared texts have the given XML."""
    workbook([["a"]]).save(path)
    with zipfile.ZipFile(path) as plain:
        parts = {name: plain.read(name) for name in plain.namelist()}
    parts["xl/sharedStrings.xml"] = f"<sst>{texts}</sst>"
    sheet = f'<worksheet><dimension ref="{dimension}"/><sheetData>{rows}</sheetData></worksheet>'
    parts["xl/worksheets/sheet1.xml"] = sheet
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as crafted:
        for name, content in parts.items():
            crafted.writestr(name, content)


def text_cell(place, text):
    return f'<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>'


def test_a_formula_gives_its_saved_result(read, tmp_path):
    formulas = '<c r="A2"><f>1+1</f><v>2</v></c><c r="B2" t="str"><f>""</f><v></v></c>'
    craft(tmp_path / "in.xlsx", f"<row>{text_cell('A1', 'n')}{text_cell('B1', 't')}</row><row>{formulas}</row>")
    assert read() == ([{"n": 2, "t": None}], "")


def test_an_ods_formula_with_no_saved_result_is_a_bad_row(read, tmp_path):
    workbooks.save_ods(tmp_path / "in.ods", {"one": [["id", "n"], [1, 2], [2, "=[.A3]*2"]]})
    rows, said = read(path="in.ods")
    assert rows is None and "row 3, column `n`: the cell has a formula whose result was not saved" in said


def test_the_stated_dimensions_cost_nothing(read, tmp_path):
    rows = f'<row>{text_cell("A1", "a")}{text_cell("B1", "b")}</row><row><c r="B1048576"><v>1</v></c></row>'
    craft(tmp_path / "in.xlsx", rows, dimension="A1:XFD1048576")
    assert read(skip_empty_rows=True, skip_rows=0) == ([{"a": None, "b": 1}], "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: [f"<row>{text_cell('A1', 'a' * (100 << 20))}</row>"], "unpacks to more than 200 times its size"),
        (lambda: ["", "<si/>" * (20 << 20)], "unpacks to more than 200 times its size"),
        (
            lambda: [("<row>" + '<c t="s"><v>0</v></c>' * 1000 + "</row>") * 10, f"<si><t>{'a' * (1 << 20)}</t></si>"],
            "unpacks to more than 200 times its size",
        ),
        (lambda: ['<row><c r="XFE1"><v>1</v></c></row>'], "column number overflow"),
        (lambda: ['<row><c r="A1048577"><v>1</v></c></row>'], "row number overflow"),
        (lambda: ["<row>" + "<c><v>1</v></c>" * 16_385 + "</row>"], "a cell is outside the sheet"),
        (
            lambda: [
                f"<row>{text_cell('A1', 'n')}</row>"
                + "".join(f'<row><c r="{"A" if n < 200 else "XFD"}{n}"><v>1</v></c></row>' for n in range(2, 9999))
            ],
            "row 200: the row has a cell that is below no header",
        ),
    ],
    ids=["a long cell", "many texts", "one text in many cells", "wide", "long", "unnamed cells", "far cells"],
)
def test_a_workbook_past_the_limits_is_refused(read, tmp_path, content, cause):
    craft(tmp_path / "in.xlsx", *content())
    rows, said = read()
    assert rows is None and cause in said


def test_a_part_that_understates_its_size_is_refused(read, tmp_path):
    path = tmp_path / "in.xlsx"
    craft(path, f"<row>{text_cell('A1', 'a' * (100 << 20))}</row>")
    with zipfile.ZipFile(path) as crafted:
        size = crafted.getinfo("xl/worksheets/sheet1.xml").file_size
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", size), struct.pack("<I", 1000)))
    rows, said = read()
    assert rows is None and "larger than its declared" in said
