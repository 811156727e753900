"""Floats compare, group and sort as in DuckDB: beside decimals, and whatever the sign of a NaN or a zero."""

import json
import struct

import duckdb
import pyarrow as pa
import pytest
from pyarrow import parquet

NAN, SIGNED_NAN = (struct.unpack(">d", bytes.fromhex(start + "0" * 12))[0] for start in ("7ff8", "fff8"))
INFINITY = float("inf")
VALUES = [0.0, SIGNED_NAN, -0.0, 1.5, NAN, -INFINITY, 0.0, INFINITY, -0.2, -0.0, 7.0, None, 1e20, 1e-20, 0.1 + 0.2]
TABLE = pa.table({"id": range(len(VALUES)), "x": VALUES, "narrow": pa.array(VALUES, pa.float32())})

EXPRESSIONS = [
    "x > 5",
    "narrow > 5",
    "x > 0.0",
    "x = 0.30000000000000004",
    "narrow = -0.2",
    "x between 0.5 and 7.5",
    "x in (0, 1.5)",
    "x is not distinct from 1.5",
    "x < cast(id as decimal(9, 2))",
    "coalesce(x, 1.5)",
    "ifnull(x, 1.5)",
    "x * 0.5",
    "least(x, 0.5) = x",
    "nullif(x, 1.5) is null",
    "case when id = 0 then 0 when id = 3 then 0.5 else x end > 0.25",
    "case x when 1.5 then 1 end",
    "coalesce(lag(x, 1, 0.5) over (order by id), 0.25) > 0.4",
    "-x > 5",
    "x - x < 5",
    "x = cast('NaN' as double)",
    "x < cast('-NaN' as double)",
    "cast('inf' as double) - cast('inf' as double) > 5",
    "x * 0 in (0, 1, 2, 3, 4)",
    "x not in (0, 1, 2, 3, 4)",
    "x = 0 or x = 1 or x = 2 or x = 3 or x = 4",
    "x between -1 and 0",
    "x is distinct from -x",
    "nullif(round(x), 0) is null",
    "case x when 0 then 'none' when 7 then 'seven' end",
    "greatest(x, 1)",
    "least(x - x, 1)",
    "rank() over (order by x)",
    "row_number() over (order by x desc nulls last, id)",
    "count(*) over (partition by x)",
    "count(*) over (partition by round(x))",
    "max(x) over ()",
    "sum(x) over (order by id rows between 2 preceding and current row) > 5",
]
AGGREGATES = [
    "count(distinct x)",
    "count(distinct round(x))",
    "min(x)",
    "max(x - x)",
    "sum(x) filter (where id > 4) > 5",
]
EXTREMES = ["min(x + 1)", "max(x)", "max(narrow)", "max(x) filter (where id = 5)", "min(x) filter (where id = 7)"]
QUERIES = [
    "select id from t order by x, id",
    "select distinct on (x) id from t order by x, id",
    "select a.id from t a join t b on a.x = b.id order by 1",
    "select a.id from t a join t b on a.x = b.narrow order by 1",
    "select a.id from t a join t b on a.x = b.id * 0.5 order by 1",
    "select id from t join (select id * 0.5 as x from t) b using (x) order by 1",
    "select id from t where id in (select x from t) order by 1",
    "select id from t where id * 0.5 in (select x from t) order by 1",
    "select id from t where x in (select id * 0.5 from t) order by 1",
    "select id from t where x > all (select id * 0.5 from t) order by 1",
    "select id from t a where exists (select 1 from t b where b.id = a.x) order by 1",
    "select x from t except select id from t order by 1",
    "select x from t except select id * 0.5 from t order by 1",
    "select x + 1 as y from t intersect select 1 / 1 order by 1",
    "select y from (select 0.5 as y union all select x from t) where y > 0.25 order by 1",
    "select y > 0.5 from (select coalesce(x, 0.5) as y, id from t) order by id",
    "select y, id from (select x + 1 as y from t) join t on y = x + 1 order by 2, 1",
    "select id % 2 from t group by 1 having max(x) in (select x from t) order by 1",
    "select round(x) + 1, grouping(round(x) + 1) from t group by rollup (round(x) + 1) order by 2, 1",
    "select id, max(x), min(narrow) from t group by id order by id",
    "select max(x) from t group by id // 2 order by 1 desc nulls last limit 3",
    "select id from t order by round(x) desc nulls last, id limit 9",
    "select count(*) from t group by x order by min(id)",
    "select count(*) from (select distinct x * 0 from t)",
    "select a.id, b.id as other from t a join t b on a.x = -b.x order by 1, 2",
    "select id from t where x in (select -x from t) order by id",
    "select id from t a where x >= (select avg(x) from t b where b.x = a.x) order by id",
    "select id, (select sum(x) from t b where b.id = a.id) > 5 from t a order by id",
    "select id from t a where exists (select 1 from t b where b.x = a.x * 0 and b.id > a.id) order by id",
    "with recursive r(x) as (select cast(1 as double) union all select x * 1e200 from r where x - x < 1) select x from r",
    "select y, count(*) from (select abs(x) as y from t) group by rollup (y) order by 1 nulls last, 2",
    "select distinct on (abs(x)) id from t order by abs(x), id",
    "select distinct x + 1 from t order by x + 1",
    "select y > 5 from (select unnest([x - x, 1]) as y from t where id = 5)",
    "select id % 2 from t where id > 4 group by 1 having avg(x) > 5 order by 1",
    "select id % 2 from t where id > 4 group by 1 order by sum(x)",
]


def selected(values):
    return ", ".join(f"{value} as v{number}" for number, value in enumerate(values))


def named(values):
    return {f"v{number}": value for number, value in enumerate(values)}


EACH_ROW, ALL_ROWS = f"select *, {selected(EXPRESSIONS)} from t order by id", f"select {selected(AGGREGATES)} from t"
CASES = {
    "derive": ({"derived": {"derive": named(EXPRESSIONS)}, "sorted": {"sort": ["id"]}}, EACH_ROW),
    "aggregate": ({"totals": {"aggregate": {"values": named(AGGREGATES)}}}, ALL_ROWS),
    "groups": (
        {"totals": {"aggregate": {"by": ["id % 3 as k"], "values": named(EXTREMES)}}, "sorted": {"sort": ["k"]}},
        f"select id % 3 as k, {selected(EXTREMES)} from t group by k order by k",
    ),
    "filter": ({"kept": {"filter": "x > 5 or x = 0"}}, "select * from t where x > 5 or x = 0"),
    **{query[:80]: ({"query": {"sql": query}}, query) for query in [EACH_ROW, ALL_ROWS, *QUERIES]},
}


@pytest.mark.parametrize("case", CASES)
def test_floats_compare_as_in_duckdb(anabranch, tmp_path, case):
    steps, query = CASES[case]
    parquet.write_table(TABLE, tmp_path / "t.parquet")
    steps = {"t": {"read": "t.parquet"}, **steps, "out": {"write": "out.parquet"}}
    (tmp_path / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    anabranch("run", tmp_path / "pipeline.yaml")

    db = duckdb.connect()
    db.from_arrow(TABLE).create("t")
    found = db.from_parquet(str(tmp_path / "out.parquet")).fetchall()
    assert list(map(repr, found)) == list(map(repr, db.sql(query).fetchall()))
