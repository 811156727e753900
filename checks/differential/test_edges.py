"""The less common functions give PostgreSQL's values at their edges, where DataFusion's give others."""

import pytest

TIME_TEXTS = [
    *(
        "2024-01-01 23:00:00-05",
        "2024-01-01T10:00Z",
        "2024-1-5 9:02",
        "2024-01-31 1:2:3",
        " 2024/01/05 ",
        "2024-01-05 09:02:03.5 +0530",
    ),
    *("2024-07-01 00:30:00 Europe/Berlin", "9999-12-31 23:59"),
]
LISTS = ["array[1, null]", "array[1, 2]", "array[null::int]", "array[1]"]
ROWS = "(values (1, 'a'), (2, null), (3, 'q\"')) v(n, s)"

TEXTS = {
    "times": [
        f"to_char(cast('{text}' as {kind}), 'YYYY-MM-DD HH24:MI:SS.MS')"
        for text in TIME_TEXTS
        for kind in ("date", "timestamp", "timestamptz")
    ],
    "intervals": [
        "extract(epoch from interval '1 year 2 months 3 days')::bigint",
        "extract(epoch from age(date '2020-01-01', date '2024-03-01'))::bigint",
        "timestamp '1970-01-01' + 253402300799 * interval '1 second'",
        *(f"timestamp '{year}-12-31 23:59:59.5'::timestamp(0)" for year in (1969, 2024)),
        "make_time(1, 2, 3.5)",
        *(
            f"(select extract(epoch from avg(n * interval '1 {unit}'))::numeric(20, 6) from (values (1), (2), (2)) v(n))"
            for unit in ("microsecond", "second", "day", "month")
        ),
    ],
    "floats": [f"'{number}'::float8" for number in ("1e20", "-1.5e-7", "0.00001", "0.0001", "1e300")],
    "parts": [
        f"split_part('a|||b|,é', '{delimiter}', {position})"
        for delimiter in ("||", "|", "", "é", "x")
        for position in (1, 2, 9, -1, -2, -9)
    ],
    "padding": [
        f"(select string_agg({function}('abc', n, '.'), '|' order by n) from (values (-1), (2), (5)) v(n))"
        for function in ("lpad", "rpad")
    ],
    "patterns": [
        *(f"'A.C' similar to '{pattern}'" for pattern in ("A", "A%", "_._", "A..", "[A-C.]+", "(x|A)%", "[%_]")),
        "array_to_string(regexp_match('ABC', '(H)|(A)'), ',', 'none')",
        r"'１２' ~ '^\d+$'",
        r"regexp_replace('1２\d', '[\d]|\\d', '#', 'g')",
        "regexp_match('ABC', 'x') is null",
        "substring('order 123 of 4' from '[0-9]+')",
        "substring('a=1' from '=(.)')",
        "(select string_agg(part, '|') from regexp_split_to_table('a b  c', ' +') part)",
    ],
    "lists": [
        *(f"{one} {operator} {other}" for one in LISTS for other in LISTS for operator in ("<", ">=", "&&")),
        "array['-0'::float8] = array[0::float8]",
        "array_position(array[0::float8], '-0'::float8)",
        "(select count(distinct l) from (values (array['-0'::float8]), (array[0::float8])) v(l))",
        "array_to_string(greatest(array[1], null, array[null::int]), ',', 'none')",
        "array_to_string(array['2024-01-01 23:00-05']::timestamp[], ',')",
        "array_to_string(array[2.5e20::float8]::text[], ',')",
        "array_to_string(array[timestamp '2024-03-31 02:30:00.5', null], ',')",
        *(
            f"""(select array_to_string(l, ',', 'none') from (values (array[1]), (array[null::int]), (null)) v(l)
                 where l is not null order by l {order} limit 1)"""
            for order in ("asc nulls first", "asc nulls last", "desc nulls first", "desc nulls last")
        ),
    ],
    "json": [
        "json_build_object('a', json_build_object('b', 1)) -> 'a' ->> 'b'",
        "json_build_array('[1]', '[1]'::json, null) -> 1 ->> 0",
        "json_typeof(json_build_array('[1]'::json::text) -> 0)",
        "json_typeof(json_build_object('a', null) -> 'a')",
        "to_json('a\"b'::text)",
        "to_json(null::int)",
        "to_json(timestamp '2024-01-03' - timestamp '2024-01-01')",
        "to_json(array[null, to_json(1)])",
        "'{\"$ref\": 3}'::json ->> '$ref'",
        f"json_build_object('all', (select json_agg(n order by n) from {ROWS})) -> 'all' ->> 0",
        f"json_typeof(json_build_array((select coalesce(json_agg(n), '[]') from {ROWS} where n > 3)) -> 0)",
        "json_extract_path_text('{\"a\": [5, {\"1\": \"x\"}]}', 'a', '1', '1')",
        f"(select json_agg(json_build_object('n', n) order by n) -> 2 ->> 'n' from {ROWS})",
        f"(select json_object_agg(n, s) ->> '3' from {ROWS})",
        f"(select json_build_object('all', j) -> 'all' ->> 0 from (select json_agg(n order by n) as j from {ROWS}) w)",
        "(select string_agg(value ->> 'a', ',') from json_array_elements('[{\"a\": 1}, {\"a\": 2}]'))",
        "(select string_agg(value, ',') from json_array_elements_text('[\"a\", 1.50]'))",
    ],
    "frames": [
        f"""(select sum(c) from (select count(*) over (order by n range {distance} preceding) as c
             from (values (0.98), (0.99)) v(n)) w)"""
        for distance in ("0.005", "0.01", "1000")
    ],
    "others": [
        f"(select regr_r2(1, n) = 1 from {ROWS})",
        "(with a as materialized (select 1 as n), b as not materialized (select n from a) select n from b)",
        f"(select count(*) from {ROWS} where (n > 1) = 't' and coalesce(n > 2, 'false') in ('f', 'no'))",
        '(with "pivot" as (select 1 as k) select count(*) from "pivot" a join pivot p on a.k = p.k)',
        "length(decode('c3a9', 'hex'))",
    ],
}


@pytest.mark.parametrize("family", TEXTS)
def test_a_value_is_that_of_postgresql(compare, family):
    compare([f"cast({value} as text)" for value in TEXTS[family]])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("select 1 order by -1", "sorts nothing"),
        ("select split_part('a', ',', 0)", "must not be 0"),
        ("select 'bad'::json", "is not JSON"),
        ("select substr('abc', '2')", "a start or a pattern"),
        ("select to_json([[to_json(1)]])", "list of lists"),
        ("select '2024-01-01 10:00 pm'::timestamp", "10:00"),
    ],
)
def test_what_has_no_meaning_is_refused(anabranch, query, cause):
    with pytest.raises(AssertionError, match=cause):
        anabranch("sql", query)
