"""Three small tables with the same columns, whose values repeat, are often null, and lie at edges."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

TIMES = [
    datetime.fromisoformat(text)
    for text in (
        *("2024-01-31 23:30", "2024-02-29 12:00:00.5", "2023-12-31 23:59:59.999999", "2024-03-31 01:30"),
        *("2024-03-31 02:30", "2024-10-27 00:30", "2024-10-27 02:30", "2024-11-03 01:30", "2024-03-10 07:30"),
        *("1969-12-31 23:59:59.25", "2021-01-03", "2100-07-01 12:00", "9000-12-31 10:00", "2024-01-31"),
    )
]
DECIMALS = [
    Decimal(text)
    for text in ["0", "1", "2.5", "-2.5", "1.01", "0.05", "-0.35", "9.99", "99.5", "3", "12345.67", "1.25"]
]
TEXTS = ["Apple", "apple", "", " pad ", "a_b%c", "Grüße", "a,b,,c", "007", "12", "banana split", "pear"]

# Each column's kind, its type in PostgreSQL and in Arrow, and its values.
COLUMNS = {
    "g": ("int", "bigint", pa.int64(), [0, 1, 1, 2, 2, 3]),
    "k": ("int", "bigint", pa.int64(), [1, 2, 3, 10, 20]),
    "n": ("int", "int", pa.int32(), [-7, -1, 0, 1, 2, 3, 7, 100]),
    "m": ("decimal", "numeric(10,2)", pa.decimal128(10, 2), DECIMALS),
    "w": ("decimal", "numeric(12,3)", pa.decimal128(12, 3), [*DECIMALS, Decimal("1.005"), Decimal("-0.054")]),
    "x": ("double", "float8", pa.float64(), [0.0, 0.5, -2.5, 1.0, 2.0, 0.25, 1234.5625, -17.25, 3.0]),
    "s": ("text", "text", pa.string(), TEXTS),
    "b": ("boolean", "boolean", pa.bool_(), [True, False]),
    "d": ("date", "date", pa.date32(), [*(time.date() for time in TIMES), date(2024, 3, 15)]),
    "ts": ("timestamp", "timestamp", pa.timestamp("us"), TIMES),
    "tz": ("timestamptz", "timestamptz", pa.timestamp("us", "UTC"), [time.replace(tzinfo=UTC) for time in TIMES]),
}
NAMES = ("t", "u", "v")


def table(random, rows):
    """`id` is unique, and never null."""
    columns = {"id": pa.array(random.sample(range(1, rows + 4), rows), pa.int64())}
    for name, (_, _, arrow_type, values) in COLUMNS.items():
        drawn = [None if random.random() < 0.2 else random.choice(values) for _ in range(rows)]
        columns[name] = pa.array(drawn, arrow_type)
    return pa.table(columns)


def tables(random):
    return {name: table(random, rows) for name, rows in zip(NAMES, (14, 8, random.choice([0, 1, 5, 5, 5])))}
