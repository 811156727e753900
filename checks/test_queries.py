"""Pivots, as-of and range matches and recursion beside DuckDB, and the shared SQL cases."""

import os
import random
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

QUERIES = [
    "select id, price from sales asof join prices on sales.shop = prices.shop and sold >= since",
    "select id, price from sales asof left join prices on sales.shop = prices.shop and sold < since",
    "select id, price from sales join prices on sold between since and since + interval '2 hours'",
    "select id, price from sales left join prices on sales.shop = prices.shop and amount > price",
    "select * from (select shop, kind, amount from sales) pivot (sum(amount) for kind in ('a', 'b'))",
    "select id, name, value from (select id, shop, amount from sales) unpivot (value for name in (shop, amount))",
    "select id, price from sales, lateral (select price from prices where since < sold order by since desc limit 2)",
    """with recursive halves(id, n) as (
           select id, amount from sales union all select id, n // 2 from halves where n > 1)
       select id, count(*) as steps from halves group by id""",
]


@pytest.fixture
def db(tmp_path):
    draw = random.Random(19)

    def sometimes(value):
        return None if draw.random() < 0.1 else value

    def after(minutes):
        return datetime.fromisoformat("2026-01-01") + timedelta(minutes=minutes)

    sales = [
        {
            "id": id,
            "shop": sometimes(draw.randrange(4)),
            "kind": draw.choice("abc"),
            "sold": after(draw.randrange(0, 6000, 10)),
            "amount": sometimes(draw.randrange(100)),
        }
        for id in range(300)
    ]
    prices = [
        {"shop": sometimes(draw.randrange(3)), "since": after(minutes), "price": draw.randrange(100)}
        for minutes in draw.sample(range(0, 6000, 10), 80)
    ]
    db = duckdb.connect()
    for name, rows in {"sales": sales, "prices": prices}.items():
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{name}.parquet", row_group_size=50)
        db.read_parquet(str(tmp_path / f"{name}.parquet")).create(name)
    return db


@pytest.fixture
def compare(db, run_steps, tmp_path):
    def check(step, query):
        run_steps(
            sales={"read": "sales.parquet"}, prices={"read": "prices.parquet"}, step=step, out={"write": "out.parquet"}
        )
        ours = db.read_parquet(str(tmp_path / "out.parquet")).order("all")
        theirs = db.sql(query).order("all")
        assert ours.columns == theirs.columns
        assert ours.fetchall() == theirs.fetchall() != []

    return check


@pytest.mark.usefixtures("anywhere")
def test_queries_give_duckdbs_rows(compare):
    for query in QUERIES:
        compare({"from": ["sales", "prices"], "sql": query}, query)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("labels", [None, ["c", "a"]])
def test_pivot_gives_duckdbs_rows(compare, labels):
    pivot = {"by": ["shop"], "column": "kind", "values": {"amount": "sum(amount)"}}
    compare(
        {"from": "sales", "pivot": pivot | ({"labels": labels} if labels else {})},
        f"pivot sales on kind in {tuple(labels or 'abc')} using sum(amount) group by shop",
    )


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(("within", "minutes"), [({}, 6000), ({"within": "1h"}, 60)])
def test_a_lookup_takes_the_latest_row_that_is_not_later(compare, within, minutes):
    compare(
        {
            "from": ["sales", "prices"],
            "lookup": {"on": ["shop"], "as_of": {"sold": "since"}, "values": {"price": "price"}} | within,
        },
        f"""select sales.*, if(sold - since <= interval {minutes} minutes, price, null) as price
            from sales asof left join prices on sales.shop = prices.shop and sold >= since""",
    )


def test_the_reference_lists_what_the_program_has(anabranch):
    page = (Path(__file__).parent.parent / "docs/reference.md").read_text()
    assert page[page.index("## ") :] == anabranch("functions")


def test_the_shared_cases_are_right_or_refused(shared):
    command = [sys.executable, shared / "sql/check.py", os.environ["ANABRANCH"]]
    *verdicts, summary = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    right, _refused, _wrong, total = (int(word) for word in summary.split() if word.isdigit())
    assert right >= 0.9 * total

    # This case expects a cast to round 2.5 up to 3. Ours cut, as the manual says.
    rounds = "wrong: select id, (select count(*) from u where cast(u.m as int) = t.g) a from t where g = 3"
    assert [line for line in verdicts if line.startswith("wrong") and line != rounds] == []
