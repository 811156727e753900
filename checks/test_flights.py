"""The flights example and range partitioning, on all of nycflights13, beside DuckDB."""

import json
from itertools import pairwise
from pathlib import Path

import duckdb
import pytest

pytestmark = pytest.mark.usefixtures("anywhere")

EXAMPLE = Path(__file__).parent.parent / "examples/flights/flights.yaml"
FLIGHTS = 336_776
AS_OF = """
    select f.month, f.day, carrier, flight, temp
    from flights f asof left join weather w on f.origin = w.origin and f.time_hour >= w.time_hour"""
EXPECTED = {
    "rejected.csv": """
        select *, concat_ws(',', if(dep_time is null, 'departed', null), if(arr_delay is null, 'arrived', null),
                            if(tailnum is null, 'has_plane', null)) as failed_rules
        from flights where failed_rules <> '' order by rowid""",
    "late.parquet": """
        select make_date(year, month, day) as date, carrier, flight, origin, dest, airline, destination, manufacturer,
               year - built as plane_age, arr_delay
        from enriched where arr_delay >= 60 order by arr_delay desc, date, carrier, flight, origin""",
    "by_airline.csv": """
        select carrier, airline, count(*) as flights, count(*) filter (arr_delay >= 60) as late,
               round(avg(arr_delay), 2) as mean_delay, sum(seats) as seats
        from enriched group by all order by carrier""",
    "by_route.csv": """
        select origin, dest, destination, count(*) as flights, count(distinct tailnum) as planes,
               max(arr_delay) as worst_delay
        from enriched group by all order by origin, dest""",
}


@pytest.fixture
def data(shared):
    return shared / "data/nycflights13"


@pytest.mark.parametrize("flags", [[], ["--threads", "5", "--memory", "32MB", "--batch-size", "1000"]])
def test_the_example_gives_duckdbs_answers_in_one_scan(anabranch, data, tmp_path, flags):
    report = tmp_path / "report.json"
    anabranch("run", EXAMPLE, "--param", f"data={data}", "--param", f"out={tmp_path}", "--report", report, *flags)
    source = next(source for source in json.loads(report.read_text())["sources"] if source["step"] == "flights")
    assert (source["scans"], source["rows"]) == (1, FLIGHTS)

    db = duckdb.connect()
    for file in ("flights.csv.gz", "airlines.csv", "airports.csv", "planes.csv"):
        db.sql(f"create table {file.split('.')[0]} as from read_csv('{data / file}', nullstr='NA')")
    db.sql("""
        create view enriched as
        select flights.*, airlines.name as airline, airports.name as destination, planes.year as built, manufacturer, seats
        from flights join airlines using (carrier) left join airports on dest = faa left join planes using (tailnum)
        where dep_time is not null and arr_delay is not null and tailnum is not null""")
    for file, query in EXPECTED.items():
        ours, theirs = (db.sql(sql).to_arrow_table() for sql in (f"from '{tmp_path / file}'", query))
        assert theirs.num_rows > 0
        assert ours.to_pylist() == theirs.to_pylist(), file


@pytest.mark.parametrize("before", [{"filter": "true"}, {"sort": ["tailnum"]}])
def test_ranges_of_tailnum_are_ordered_and_balanced(run_steps, data, tmp_path, before):
    run_steps(
        flights={"read": {"path": str(data / "flights.csv.gz"), "null_values": ["NA"]}},
        tails={"select": ["tailnum"]},
        before=before,
        spread={"partition": {"method": "range", "by": ["tailnum"], "partitions": 4}},
        out={"write": "parts/"},
    )
    query = "select min(tailnum), max(tailnum), count(*), count(*) - count(tailnum) from read_parquet(?)"
    parts = [
        duckdb.connect().execute(query, [str(tmp_path / f"parts/part-{part}.parquet")]).fetchone() for part in range(4)
    ]
    assert all(below[1] < above[0] for below, above in pairwise(parts))
    assert sum(part[2] for part in parts) == FLIGHTS
    assert max(part[2] for part in parts) <= 1.1 * FLIGHTS / 4
    assert [part[3] for part in parts] == [0, 0, 0, 2512]


def test_each_flight_gets_the_weather_that_duckdb_finds(run_steps, data, tmp_path):
    run_steps(
        flights={"read": {"path": str(data / "flights.csv.gz"), "null_values": ["NA"]}},
        weather={"read": {"path": str(data / "weather.csv"), "null_values": ["NA"]}},
        matched={"from": ["flights", "weather"], "sql": AS_OF},
        out={"write": "matched.parquet"},
    )
    db = duckdb.connect()
    for file in ("flights.csv.gz", "weather.csv"):
        db.sql(f"create table {file.split('.')[0]} as from read_csv('{data / file}', nullstr='NA')")
    ours, theirs = (db.sql(sql).order("all").fetchall() for sql in (f"from '{tmp_path}/matched.parquet'", AS_OF))
    assert len(theirs) == FLIGHTS
    assert ours == theirs
