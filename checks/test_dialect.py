"""Where DataFusion's own SQL is wrong or fails, ours gives DuckDB's answer."""

import json
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from pyarrow import parquet

TIMES = ["2026-03-01 12:30:00", "2026-01-31 00:00:00", "1949-12-31 23:59:59.5", None, "9999-12-31 00:00:00"]
TABLE = pa.table(
    {
        "id": [1, 2, 3, 4, 5],
        "g": [0, 1, 0, 1, None],
        "x": [0.1, 2.5, -1.25, None, 19.99],
        "m": [text and Decimal(text) for text in ["0.10", "2.50", "-1.25", None, "19.99"]],
        "big": [7, 2**53 + 1, -3, None, 2**63 - 1],
        "d": [date(2026, 3, 1), date(2026, 1, 31), date(2024, 2, 29), None, date(9999, 12, 31)],
        "ts": [text and datetime.fromisoformat(text) for text in TIMES],
    }
)
GAP = "(ts - timestamp '2026-01-01 00:00:00')"

EXPRESSIONS = [
    f"{GAP} > interval '7 days'",
    f"{GAP} between interval '1 month' and interval '59 days'",
    f"{GAP} in (interval '30 days', interval '1 hour')",
    f"least({GAP}, interval '40 days') = interval '960 hours'",
    "interval '36 hours' > interval '1 day'",
    *(f"extract({part} from {GAP})" for part in ["epoch", "day", "hour", "minute"]),
    "d + interval '12 hours'",
    "interval '36 hours' + d",
    "d - interval '1 second' < ts",
    "cast(d - interval '1 month' as date)",
    "cast(m as decimal(10, 1)) = 20.0",
    "cast(m * 1.075 as decimal(10, 2)) = 2.69",
    "cast(m as int) > 0",
    "cast(m as int) in (0, -1)",
    "try_cast(big as int) > 0",
    "ts at time zone 'Asia/Tokyo' > timestamptz '2026-03-01 06:00:00Z'",
    "coalesce(d, '2000-01-01')",
    "coalesce(ts, '9999-12-31')",
    "nullif(d, '9999-12-31')",
    "coalesce(x, 0.0) // 0.1 = x // 0.1",
    "lower('İ ΟΔΟΣ É' || id) || upper('ﬁn ǆ é' || id)",
    *(f"strptime(strftime(ts, '{mask}'), '{mask}')" for mask in ["%d/%m/%Y %H:%M:%S", "%Y%m%d"]),
]
CONDITIONS = [
    "id not in (select g from t)",
    "id not in (select g from t where id < 5)",
    "not (id in (select g from t where id < 5))",
    "id = 1 or id not in (select g from t)",
    "id = 1 or g not in (select id from t where id = 1)",
    "id = 2 or g in (select id from t)",
    "id = 1 or g not in (select id from t where id > 9)",
    "case when id not in (select g from t) then false else true end",
    "7 not in (select g from t)",
    "7 not in (select id from t)",
    "(id in (select g from t)) is null",
    "g not in (select g from t b where b.id > a.id)",
    "id not in (select g from t b where b.d = a.d)",
    "not (x in (select max(m) from t group by g)) or id = 4",
    "id = 4 or id in (select max(g) from t group by g)",
    "id in (select g + 1 from t b where b.id > a.id or b.d = a.d)",
    "g in (select g from t b where b.g = a.g and b.id <> a.id)",
    "id in (select g from t where id in (select g + 1 from t))",
    "id in (select id from t order by x desc nulls last limit 2)",
    "id > all (select id from t where id < 3)",
    "id > all (select g + 2 from t b where b.g = a.g)",
    "id <= any (select g from t b where b.id > a.id)",
    "cast(m as int) = 0",
]
QUERIES = [
    *(f"select id from t a where {condition} order by id" for condition in CONDITIONS),
    "select a.id, b.id as other from t a left join t b on a.id = b.id and b.g not in (select 1 union all select 7) order by 1",
    "select g from t group by g having g = 0 or max(id) not in (select g from t) order by g",
    "select id, (select max(id) from t b where b.m = a.x) from t a order by id",
    "select d from t union all select ts from t order by 1",
    "select id from (select id, coalesce(x, 0.0) y from t) a where exists (select 1 from t b where b.id = a.id and y > 0.5) order by 1",
    """with recursive r as (select 1 n, coalesce(x, 0.0) v from t where id = 1 union all select n + 1, coalesce(v, 0.5) * 1.5 from r
    where n < 3) select * from r order by n""",
]


def rows(anabranch, tmp_path, step):
    parquet.write_table(TABLE, tmp_path / "t.parquet")
    steps = {"t": {"read": "t.parquet"}, "step": step, "out": {"write": "out.parquet"}}
    (tmp_path / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    anabranch("run", tmp_path / "pipeline.yaml")
    return duckdb.connect().from_parquet(str(tmp_path / "out.parquet")).fetchall()


def expected(query):
    db = duckdb.connect()
    db.from_arrow(TABLE).create("t")
    return db.sql(query).fetchall()


@pytest.mark.parametrize("verb", ["select", "sql"])
def test_expressions(anabranch, tmp_path, verb):
    columns = [f"{value} as v{number}" for number, value in enumerate(EXPRESSIONS)]
    query = f"select {', '.join(columns)} from t"
    found = rows(anabranch, tmp_path, {verb: columns if verb == "select" else query})
    by_expression = [dict(zip(EXPRESSIONS, zip(*table), strict=True)) for table in (found, expected(query))]
    assert by_expression[0] == by_expression[1]


@pytest.mark.parametrize("query", QUERIES)
def test_queries(anabranch, tmp_path, query):
    assert rows(anabranch, tmp_path, {"sql": query}) == expected(query)
