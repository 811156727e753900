"""Masks write and read as a real JVM's do, and the other functions agree with DuckDB or Python, on seeded cases."""

import csv
import decimal
import hashlib
import html.entities
import json
import math
import os
import random
import re
import statistics
import subprocess
import zlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MODES = ["half_even", "up", "down", "ceiling", "floor", "half_up", "half_down"]
SYMBOLS = [".,$", ".,$", ",.€", ", kr", ".'CHF"]
WHOLES = ["#", "0", "000", "##0", "#,##0", "#,###", "##,##,##0", "0,000", "#,####", "###", "00", ""]
FRACTIONS = ["", "", ".", ".0", ".00", ".#", ".##", ".0##", ".000000", ".#########"]
AFFIXES = [("", "")] * 6 + [(" ", ""), ("¤", ""), ("", " ¤¤"), ("", "%"), ("", "‰"), ("'#'", " o''clock"), ("+", "")]
NEGATIVES = [""] * 5 + [";(#)", ";-#", ";#-", ";", ";0.0 'CR'", ";-¤#,##0.00"]
DATES = [
    *["yyyy-MM-dd", "yyyyMMdd", "yyMMdd", "d/M/yy", "d.M.y", "dd MMM yyyy", "EEEE, MMMM d, yyyy", "EEE d LLL yyyy G"],
    *[
        "yyyy-DDD",
        "YYYY-'W'ww-u",
        "yyyy MM W E",
        "yyyy MM F EEE",
        "yyyy w",
        "YYYY-MM-dd",
        "MMM yyyy",
        "ddMMMyyyy",
        "MM/dd",
    ],
    *["EEE", "yyyyy.MMMMM.dd GGGG", "''yy M"],
]
CLOCKS = [
    "",
    "",
    " HH:mm",
    " HH:mm:ss.SSS",
    "HHmmssSSS",
    "'T'H:m:s.S",
    " h:mm a",
    " KK 'o''clock' a",
    " kk",
    " hh",
    " a",
]
ZONES = ["", "", "", " z", " zzzz", "Z", "X", "XX", " XXX"]
OFFSETS = ["+0130", "-0800", "+01", "-05:30", "GMT+2:00", "GMT-11:30", "GMT", "+2500", "+0160", "Z", "+1400", "-1400"]
NAMES = ["utc", "WET", "WEST", "BST", "CET", "CEST", "EET", "EEST", "JST", "AEST", "AEDT", "NZST", "NZDT", "EST", "EDT"]
NAMES += ["CST", "CDT", "MST", "MDT", "PST", "PDT", "AKST", "HST", "Greenwich Mean Time"]


def java(task, cases):
    """For each `(value, mask, symbols, mode)`, Java's answer, or None if it refuses."""
    lines = "".join("\t".join([task, *case]) + "\n" for case in cases)
    command = ["java", Path(__file__).with_name("Masks.java")]
    done = subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", check=True)
    return [None if line == "!" else line[1:] for line in done.stdout.splitlines()]


def table(cases):
    return pa.table(dict(zip("abcd", zip(*cases, strict=True), strict=False)))


@pytest.fixture
def ours(run_steps, tmp_path):
    """Works out `call` for each case, whose values are the columns `a`, `b`, `c` and `d`."""

    def evaluate(call, cases):
        pq.write_table(table(cases), tmp_path / "cases.parquet")
        run_steps(cases={"read": "cases.parquet"}, called={"select": [f"{call} as r"]}, out={"write": "found.parquet"})
        return pq.read_table(tmp_path / "found.parquet")["r"].to_pylist()

    return evaluate


def duck(call, cases):
    return [row[0] for row in duckdb.from_arrow(table(cases)).select(call).fetchall()]


def assert_alike(cases, found, expected):
    different = [each for each in zip(cases, found, expected, strict=True) if each[1] != each[2]]
    assert not different, "\n".join(map(str, [len(different), *different[:30]]))


def number_mask(rng):
    whole, (prefix, suffix) = rng.choice(WHOLES), rng.choice(AFFIXES)
    fraction = rng.choice(FRACTIONS if whole else FRACTIONS[3:])
    exponent = rng.choice(["", "", "", "", "E0", "E00"]) if whole else ""
    return prefix + whole + fraction + exponent + suffix + rng.choice(NEGATIVES)


def number(rng, places):
    """Rich in ties, carries and zeros."""
    digits = "".join(rng.choices(rng.choice(["0123456789", "059", "9"]), k=rng.randint(1, 13)))
    return f"{Decimal(rng.choice([1, 1, -1]) * int(digits)).scaleb(-rng.randint(0, places)):f}"


def number_cases(seed, places, others):
    rng = random.Random(seed)
    values = [number(rng, places) for _ in range(3000)] + others * 20
    # Below 1, Java 17 errs in the other modes: it rounds 0.009 up to 0.0, and 0.50 half_down to 1.
    modes = [rng.choice(["half_even", "half_up", "down"] if abs(float(value)) < 1 else MODES) for value in values]
    return rng, [
        (value, number_mask(rng), rng.choice(SYMBOLS), mode) for value, mode in zip(values, modes, strict=True)
    ]


def spoil(rng, text, alphabet):
    at = rng.randint(0, len(text))
    return text[:at] + rng.choice(["", *alphabet]) + text[at + rng.randint(0, 1) :]


@pytest.mark.parametrize(
    ("kind", "places", "others"),
    [
        ("bigint", 0, [str(2**63 - 1), str(-(2**63))]),
        ("decimal(38,12)", 9, ["12345678901234567890123456.123456789012"]),
        ("double", 9, ["NaN", "Infinity", "-Infinity", "-0.0", "1.5e300", "0.125", "2.675", "1.005"]),
    ],
)
def test_writing_numbers(ours, kind, places, others):
    _, cases = number_cases(kind, places, others)
    assert_alike(cases, ours(f"as_text(cast(a as {kind}), b, c, d)", cases), java(f"write {kind}", cases))


def test_reading_numbers(ours):
    rng, cases = number_cases("read", 6, ["NaN", "-Infinity"])
    texts = java("write double", cases)
    cases = [(text, *case[1:]) for text, case in zip(texts, cases, strict=True)]
    cases += [(spoil(rng, text, " ,.-+E5e"), *rest) for text, *rest in cases]
    # We refuse an exponent far beyond a double's, where Java gives infinity or zero.
    cases = [case for case in cases if not re.search(r"E-?\d{3}", case[0])]
    expected = java("read", cases)
    assert 1000 < expected.count(None) < 3000
    found = ours("try_java_as_double(a, b, c)", cases)
    assert_alike(
        cases, [each is not None and repr(each) for each in found], [bool(e) and repr(float(e)) for e in expected]
    )

    exact = [each and Decimal(each) for each in java("read exactly", cases)]
    whole = [int(each) if each is not None and math.isfinite(each) and abs(each) < 2**63 else None for each in exact]
    assert_alike(cases, ours("try_java_as_bigint(a, b, c)", cases), whole)


def time_cases(seed):
    rng = random.Random(seed)
    # From 1600 to 2200, and half of them near a new year, where weeks are hard.
    years = [rng.randint(-370, 230) + rng.choice([rng.random(), rng.uniform(-0.02, 0.02)]) for _ in range(3000)]
    masks = [rng.choice(DATES) + rng.choice(CLOCKS) + rng.choice(ZONES) for _ in years]
    return rng, [(str(int(year * 31_556_952_000)), mask) for year, mask in zip(years, masks, strict=True)]


def test_writing_times(ours):
    _, cases = time_cases("write")
    assert_alike(cases, ours("as_text(as_timestamp(cast(a as bigint)), b)", cases), java("write time", cases))


def test_reading_times(ours):
    rng, cases = time_cases("read")
    cases = [(text, mask) for text, (_, mask) in zip(java("write time", cases), cases, strict=True)]
    cases += [(spoil(rng, rng.choice([text, text.upper()]), " 0139x"), mask) for text, mask in cases]
    cases += [
        (f"2026-07-01 {zone}", f"yyyy-MM-dd {letters}")
        for zone in OFFSETS + NAMES
        for letters in ["z", "Z", "X", "XX", "XXX"]
    ]
    expected = [each and int(each) for each in java("read time", cases)]
    assert 1000 < expected.count(None) < 3500
    found = ours("as_bigint(try_java_as_timestamp(a, b))", cases)
    # Java's calendar is Julian before 1583, and goes on further than ours.
    shared = range(-12_212_553_600_000, 8 * 10**15)
    rows = zip(cases, found, expected, strict=True)
    compared = [row for row in rows if all(time is None or time in shared for time in row[1:])]
    assert len(compared) > 6000
    assert_alike(*zip(*compared, strict=True))


def test_round_by(ours):
    rng = random.Random("round")

    def rounded(value, places, mode):
        mode = mode if mode != "half_ceiling" else "half_up" if value > 0 else "half_down"
        return value.quantize(Decimal(1).scaleb(-places), getattr(decimal, f"ROUND_{mode.upper()}"))

    cases = [(Decimal(number(rng, 6)), rng.randint(-4, 6), rng.choice([*MODES, "half_ceiling"])) for _ in range(3000)]
    assert_alike(cases, ours("round_by(cast(a as decimal(30,6)), b, c)", cases), [rounded(*case) for case in cases])
    doubles = [(float(value), *rest) for value, *rest in cases]
    assert_alike(cases, ours("round_by(a, b, c)", doubles), [float(rounded(*case)) for case in cases])
    wholes = [(int(value), *rest) for value, *rest in cases]
    assert_alike(cases, ours("round_by(a, b, c)", wholes), [int(rounded(Decimal(a), *rest)) for a, *rest in wholes])


def test_conversions_between_numbers(ours):
    rng = random.Random("convert")
    exact = [(Decimal(number(rng, 14)),) for _ in range(1000)] + [(Decimal(each),) for each in ["2.5", "-2.5", "-0.5"]]
    doubles = [(float(a),) for (a,) in exact]
    assert_alike(exact, ours("as_bigint(a)", exact), [int(a) for (a,) in exact])
    assert_alike(exact, ours("as_bigint(a)", doubles), [math.floor(a + Decimal("0.5")) for (a,) in exact])
    assert_alike(exact, ours("as_double(a)", exact), [a for (a,) in doubles])
    for cases in exact, doubles:
        assert_alike(exact, ours("as_decimal(a)", cases), [round(a, 12) for (a,) in exact])


@pytest.mark.parametrize("unit", ["millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"])
def test_times(ours, unit):
    rng = random.Random(unit)

    def near_a_month_end():
        start = datetime(rng.randint(1966, 1973), rng.randint(1, 12), 1, tzinfo=UTC).replace(tzinfo=None)
        return start + timedelta(days=rng.randint(-4, 1), microseconds=rng.choice([0, rng.randrange(86_400_000_000)]))

    cases = [(near_a_month_end(), near_a_month_end(), rng.randint(-50, 50)) for _ in range(1000)]
    assert_alike(cases, ours(f"date_add('{unit}', c, a)", cases), duck(f"a + c * interval 1 {unit}", cases))
    assert_alike(cases, ours(f"date_diff('{unit}', a, b)", cases), duck(f"date_sub('{unit}', a, b)", cases))
    if unit in ["year", "month", "day"]:
        assert_alike(cases, ours(f"{unit}(a)", cases), duck(f"{unit}(a)", cases))


def words(seed, alphabet, least=0):
    rng = random.Random(seed)
    return [tuple("".join(rng.choices(alphabet, k=rng.randint(least, 12))) for _ in "ab") for _ in range(1000)]


def with_entities(text):
    names = html.entities.codepoint2name
    named = "".join(f"&{names[ord(it)]};" if ord(it) in names else it for it in text)
    return named.encode("ascii", "xmlcharrefreplace").decode()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("sha1(a)", lambda a: hashlib.sha1(a.encode()).digest()),
        ("crc32(a)", lambda a: zlib.crc32(a.encode())),
        ("adler32(cast(a as binary))", lambda a: zlib.adler32(a.encode())),
        ("fold_case(a)", str.lower),
        ("split(a, 'aa')", lambda a: a.split("aa")),
        ("split(a, ';', '\"')", lambda a: next(csv.reader([a], delimiter=";")) or [""]),
        ("regexp_split(a, '[;&]+')", lambda a: re.split("[;&]+", a)),
        (
            "escape_xml(a)",
            lambda a: html.escape(a).replace("&#x27;", "&apos;").encode("ascii", "xmlcharrefreplace").decode(),
        ),
        ("unescape_xml(escape_xml(a))", str),
        ("escape_html(a)", with_entities),
    ],
)
def test_texts(ours, call, expected):
    cases = words(call, 'aaaÉ😀;;""&<>\'')
    assert_alike(cases, ours(call, cases), [expected(a) for a, _ in cases])


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("jaro", "jaro_similarity"), ("jaro_winkler", "jaro_winkler_similarity"), ("damerau_levenshtein",) * 2],
)
def test_likeness(ours, name, theirs):
    cases = words(name, "abcd", least=1)
    assert ours(f"{name}(a, b)", cases) == pytest.approx(duck(f"{theirs}(a, b)", cases))


def test_soundex(ours):
    """The examples of the rules of the US census."""
    codes = {"Washington": "W252", "Lee": "L000", "Gutierrez": "G362", "Pfister": "P236", "Jackson": "J250"}
    codes |= {"Tymczak": "T522", "Ashcraft": "A261", "van Deusen": "V532"}
    assert ours("soundex(a)", [(name,) for name in codes]) == list(codes.values())


def test_percentiles(ours):
    rng = random.Random("percentile")
    cases = [([None, *rng.choices(range(50), k=rng.choice([2, 3, 10, 100]))], rng.randint(1, 99)) for _ in range(1000)]
    # Python goes on beyond the ends, where we stop at them.
    beyond = [(statistics.quantiles(a[1:], n=100)[b - 1], sorted(a[1:])) for a, b in cases]
    expected = [min(max(value, ordered[0]), ordered[-1]) for value, ordered in beyond]
    assert ours("array_percentile(a, b / 100, 'exclusive')", cases) == pytest.approx(expected)
    expected = [sorted(a[1:])[math.ceil(Decimal(b) / 100 * len(a[1:])) - 1] for a, b in cases]
    assert_alike(cases, ours("array_percentile(a, b / 100, 'nearest_rank')", cases), expected)


def test_json_values(ours):
    rows = [{"z": 'é"', "a-b": 1.5}, {"z": None}, {"z": {"y": [1, True], "x": 2}, "a-b": -7}, {}]
    paths = {"$.r[*].z": "$.r[*].z", "$.r.[*].a-b": '$.r[*]."a-b"', "$.r[2].z.*": "$.r[2].z.*", "$.q[*]": "$.q[*]"}
    paths |= {"$..['x']": "$.r[*].z.x", "$.r[?(@['a-b'] < 0)].z.y[*]": "$.r[*].z.y[*]"}
    document = json.dumps({"r": rows})
    expected = [
        duckdb.connect().execute(f"select json_extract_string(?, '{path}')", [document]).fetchone()[0]
        for path in paths.values()
    ]
    assert_alike(paths, ours("json_values(a, b)", [(document, path) for path in paths]), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("as_text(value, '0#') from generate_series(1, 0)", "`0#` is no number mask"),
        ("try_as_timestamp('x', repeat('y', 1001))", "longer than 1000 characters"),
        ("as_text(1.25, '0.0', '', 'unnecessary')", "1.25 needs rounding to fit the mask `0.0`"),
        ("as_decimal('1.0000000000001')", "cannot read `1.0000000000001` as decimal(38,12)"),
        ("as_bigint(cast(1e19 as double))", "cannot convert 1e19 to bigint"),
        ("round_by(9.9, 0, 'up')", "9.9 does not fit in decimal(2,1)"),
        ("date_add('day', 9223372036854775807, now())", "overflow"),
        ("year('2026')", "must be a date or a timestamp, and is text"),
        ("split('a')", "write split(text, delimiter [, quote [, escape]])"),
        ("json_values('{', '$')", "`{` is not JSON"),
        ("json_values('[]', '$' || repeat('[0,0]', 9))", "256 ways"),
        ("jaro(repeat('a', 2001), 'a')", "too long to compare"),
    ],
)
def test_refusals(call, message):
    command = [os.environ["ANABRANCH"], "sql", f"select {call}"]
    assert message in subprocess.run(command, capture_output=True, text=True, check=False).stderr
