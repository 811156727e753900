"""Cuts a Parquet file into files of equal size, in order: split.py SOURCE FOLDER FILES parquet|csv.gz."""

import sys
from pathlib import Path

import duckdb
from pyarrow import parquet


def split(source: str, folder: Path, files: int, extension: str) -> None:
    rows = parquet.read_table(source)
    db = duckdb.connect()
    db.sql("set timezone = 'UTC'")
    folder.mkdir()
    for file in range(files):
        start = len(rows) * file // files
        end = len(rows) * (file + 1) // files
        db.register("piece", rows[start:end])
        db.sql(f"copy piece to '{folder}/part-{file:04}.{extension}'")


if __name__ == "__main__":
    split(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
