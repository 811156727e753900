"""The examples' files, saved again in other ways, give the clean result or a message that names the cause."""

import csv
import io
import os
import shutil
import subprocess
from datetime import date
from pathlib import Path

import openpyxl
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
# Every column of each file, in its clean name and with its type put to use.
QUERIES = {
    "orders/orders.csv": "select id as a, day + 1 as b, customer || item as c, quantity * price as d from t order by a",
    "fruit/fruit.csv": "select id + 0 as a, stall as b, fruit as c, quantity * 2 as d from t order by a",
}


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def respelt(rows, column, spell):
    if column not in rows[0]:
        pytest.skip(f"the file has no `{column}`")
    at = rows[0].index(column)
    return [rows[0], *([*row[:at], spell(row[at]), *row[at + 1 :]] for row in rows[1:])]


def dates(pattern):
    return lambda rows: saved(respelt(rows, "day", lambda day: date.fromisoformat(day).strftime(pattern)))


def padded(rows, *cells):
    return [*cells, *[""] * (len(rows[0]) - len(cells))]


def european(rows):
    rows = respelt(rows, "price", lambda price: price.replace(".", ","))
    return "\ufeff" + saved(rows, delimiter=";", lineterminator="\r\n")


CLEAN = {
    "semicolons": lambda rows: saved(rows, delimiter=";"),
    "tabs": lambda rows: saved(rows, delimiter="\t"),
    "bars": lambda rows: saved(rows, delimiter="|"),
    "spaces after commas": lambda rows: saved(rows).replace(",", ", "),
    "a stated separator": lambda rows: "sep=;\n" + saved(rows, delimiter=";"),
    "all quoted": lambda rows: saved(rows, quoting=csv.QUOTE_ALL),
    "CRLF": lambda rows: saved(rows, lineterminator="\r\n"),
    "CR": lambda rows: saved(rows, lineterminator="\r"),
    "mixed line ends": lambda rows: saved(rows[:3], lineterminator="\r\n") + saved(rows[3:]),
    "no last line end": lambda rows: saved(rows).rstrip(),
    "UTF-16": lambda rows: saved(rows, delimiter="\t").encode("utf-16"),
    "a decimal comma": european,
    "capitals": lambda rows: saved([[name.upper() for name in rows[0]], *rows[1:]]),
    "spaces around names": lambda rows: saved([[f"{name} " for name in rows[0]], *rows[1:]]),
    "columns reversed": lambda rows: saved(row[::-1] for row in rows),
    "dotted dates": dates("%d.%m.%Y"),
    "the year first": dates("%Y/%m/%d"),
    "the month named": dates("%d-%b-%Y"),
    "the month named first": dates("%B %d, %Y"),
    "a title": lambda rows: saved([["Sales"], [], *rows]),
    "a padded title": lambda rows: saved([padded(rows, "Sales"), padded(rows), *rows]),
    "details of the export": lambda rows: saved([["Exported", "2026-04-01"], ["By", "Ann"], [], *rows]),
    "names of groups": lambda rows: saved([padded(rows, "Details", "", "", "Values"), *rows]),
    "a title with a comma": lambda rows: "Sales, March\n\n" + european(rows).lstrip("\ufeff"),
    "blank lines": lambda rows: saved([[], *rows[:3], [], *rows[3:], [], []]),
    "padding rows": lambda rows: saved([*rows, padded(rows), padded(rows)], lineterminator="\r\n"),
}
NAMED = {
    "the day first": (dates("%d/%m/%Y"), "date_format"),
    "the month first": (dates("%m/%d/%Y"), "date_format"),
    "a currency sign": (lambda rows: saved(respelt(rows, "price", "${}".format)), "a sign or a unit"),
    "a unit": (lambda rows: saved(respelt(rows, "quantity", "{} kg".format)), "a sign or a unit"),
    "a row of totals": (lambda rows: saved([*rows, padded(rows, "", "Total")]), "skip_footer"),
    "a note below": (lambda rows: saved([*rows, ["Exported on Monday"]]), "skip_footer"),
    "an empty row inside": (lambda rows: saved([*rows[:3], padded(rows), *rows[3:]]), "skip_empty_rows"),
    "two header rows": (lambda rows: saved([[f"group {n}" for n, _ in enumerate(rows[0])], *rows]), "skip_rows"),
    "a row of units": (lambda rows: saved([rows[0], padded(rows, "no."), *rows[1:]]), "skip_rows"),
    "the header repeated": (lambda rows: saved(rows + rows), "the header is repeated"),
    "no header": (lambda rows: saved(rows[1:]), "header: false"),
    "Windows-1252": (lambda rows: saved(rows).replace("north", "nörth").encode("cp1252"), "encoding"),
}


def rows_of(example):
    return list(csv.reader((EXAMPLES / example).read_text().splitlines()))


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def query(anabranch, example, path):
    return anabranch("sql", QUERIES[example], "--table", f"t={path}", "--format", "jsonl")


@pytest.mark.parametrize("example", QUERIES)
@pytest.mark.parametrize("way", CLEAN)
def test_the_result_is_the_clean_one(anabranch, tmp_path, example, way):
    path = save(tmp_path / "SAVED.CSV", CLEAN[way](rows_of(example)))
    assert query(anabranch, example, path) == query(anabranch, example, EXAMPLES / example)


@pytest.mark.parametrize("example", QUERIES)
@pytest.mark.parametrize("way", NAMED)
def test_a_message_names_the_cause(tmp_path, example, way):
    change, cause = NAMED[way]
    path = save(tmp_path / "saved.csv", change(rows_of(example)))
    command = [os.environ["ANABRANCH"], "sql", "select * from t", "--table", f"t={path}"]
    assert cause in " ".join(subprocess.run(command, capture_output=True, text=True, check=False).stderr.split())


def test_the_orders_pipeline_reads_a_workbook_as_it_reads_the_csv(anabranch, tmp_path):
    folder = shutil.copytree(EXAMPLES / "orders", tmp_path / "orders")
    clean = anabranch("run", folder / "orders.yaml")
    header, *rows = rows_of("orders/orders.csv")
    book, kinds = openpyxl.Workbook(), [int, date.fromisoformat, str, str, int, float]
    for row in [["Orders"], [], header, *([kind(cell) for kind, cell in zip(kinds, row)] for row in rows)]:
        book.active.append(row)
    book.save(folder / "orders.xlsx")
    save(folder / "orders.yaml", (folder / "orders.yaml").read_text().replace("orders.csv", "orders.xlsx"))
    assert anabranch("run", folder / "orders.yaml") == clean
