"""Saves sheets of rows in each kind of workbook that Anabranch reads. No library writes `.xlsb`, so its records are
spelt out here, after Microsoft's [MS-XLSB]."""

import struct
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def save(path, sheets):
    """`sheets` maps each name to its rows of texts, numbers, booleans, dates and `None`."""
    {".xlsx": save_xlsx, ".xls": save_xls, ".xlsb": save_xlsb, ".ods": save_ods}[Path(path).suffix](path, sheets)


def save_xlsx(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def save_xls(path, sheets):
    book = xlwt.Workbook()
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss")
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for number, row in enumerate(rows):
            for column, value in enumerate(row):
                if value is not None:
                    sheet.write(number, column, value, *[date_style] * isinstance(value, date))
    book.save(path)


def save_ods(path, sheets):
    book = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        sheet = Table(name=name)
        for row in rows:
            cells = TableRow()
            for value in row:
                cells.addElement(ods_cell(value))
            sheet.addElement(cells)
        book.spreadsheet.addElement(sheet)
    book.save(path)


def ods_cell(value):
    match value:
        case None:
            return TableCell()
        case bool():
            cell = TableCell(valuetype="boolean", booleanvalue=str(value).lower())
        case date():
            cell = TableCell(valuetype="date", datevalue=value.isoformat())
        case str() if value.startswith("=["):
            return TableCell(formula=f"of:{value}")
        case str():
            cell = TableCell(valuetype="string")
        case _:
            cell = TableCell(valuetype="float", value=value)
    cell.addElement(P(text=str(value)))
    return cell


def record(kind, body=b""):
    def seven_bits_at_a_time(number):
        low = number & 0x7F
        return bytes([low | 0x80]) + seven_bits_at_a_time(number >> 7) if number > 0x7F else bytes([low])

    return seven_bits_at_a_time(kind) + seven_bits_at_a_time(len(body)) + body


def wide(text):
    encoded = text.encode("utf-16-le")
    return struct.pack("<I", len(encoded) // 2) + encoded


def xlsb_cell(column, value, texts):
    match value:
        case None:
            return b""
        case bool():
            return record(4, struct.pack("<II?", column, 0, value))
        case date():
            since = datetime.fromisoformat(value.isoformat()) - datetime.fromisoformat("1899-12-30")
            return record(5, struct.pack("<IId", column, 1, since.total_seconds() / 86400))
        case str():
            return record(7, struct.pack("<III", column, 0, texts.setdefault(value, len(texts))))
        case _:
            return record(5, struct.pack("<IId", column, 0, value))


def xlsb_sheet(rows, texts):
    extent = struct.pack("<4I", 0, max(len(rows) - 1, 0), 0, max(map(len, rows), default=1) - 1)
    body = record(129) + record(148, extent) + record(145)
    for number, row in enumerate(rows):
        body += record(0, struct.pack("<I13x", number))
        body += b"".join(xlsb_cell(column, value, texts) for column, value in enumerate(row))
    return body + record(146) + record(130)


def save_xlsb(path, sheets):
    texts, listed, links = {}, b"", ""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for number, (name, rows) in enumerate(sheets.items(), 1):
            part = f"worksheets/sheet{number}.bin"
            book.writestr(f"xl/{part}", xlsb_sheet(rows, texts))
            listed += record(156, struct.pack("<II", 0, number) + wide(f"rId{number}") + wide(name))
            links += f'<Relationship Id="rId{number}" Type="{RELATIONSHIPS}/worksheet" Target="{part}"/>'
        bundles = record(143) + listed + record(144)
        book.writestr("xl/workbook.bin", record(131) + record(153, bytes(12)) + bundles + record(157) + record(132))
        book.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="rId1" Type="{RELATIONSHIPS}/officeDocument" Target="xl/workbook.bin"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        items = b"".join(record(19, b"\0" + wide(text)) for text in texts)
        book.writestr(
            "xl/sharedStrings.bin", record(159, struct.pack("<II", len(texts), len(texts))) + items + record(160)
        )
        # The second style has the built-in format 22, a date with a time.
        styles = b"".join(record(47, struct.pack("<HH12x", 0, number_format)) for number_format in (0, 22))
        book.writestr(
            "xl/styles.bin", record(278) + record(617, struct.pack("<I", 2)) + styles + record(618) + record(279)
        )
