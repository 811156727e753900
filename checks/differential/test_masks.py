"""`to_char`, `to_date` and `to_timestamp` beside PostgreSQL, whose masks they take."""

import pytest

TIMES = ["0001-01-01 00:00:00", "1999-12-31 23:59:59.999999", "2021-01-03 12:00:00.0405", "2024-02-29 07:08:09"]
TIME_MASKS = [
    *("YYYY-MM", "DD/MM/YY", "YYYY-MM-DD HH24:MI:SS.MS", "HH12:MI AM", "hh:mi pm", "US", "SSSS", "CC"),
    *("Month", "MONTH|month", "FMMonth FMDD, YYYY", "Mon", "Day", "FMDay", "DY dy", "D ID DDD", "DDth", "FMDDTH"),
    *("IYYY-IW", "WW W", "J", 'YYYY "Q"Q', 'YYYY-MM-DD"T"HH24', "FF3", "AD"),
]
NUMBERS = ["0", "0.5", "-0.004", "7", "-12.345", "999.995", "1234567.891"]
NUMBER_MASKS = [
    *("999", "000", "0999", "999.99", "990.99", "FM999.99", "FM990.00", "FM9,999,990.00", "9G999G999D99"),
    *("S999", "999S", "999MI", "MI999", "FM999MI", '999" kg"'),
]
READINGS = [
    ("2024-02-29", "YYYY-MM-DD"),
    ("20240229", "YYYYMMDD"),
    ("5/3/2024", "DD/MM/YYYY"),
    ("05 Dec 2000", "DD Mon YYYY"),
    ("december 5, 69", "Month DD, YY"),
    ("01.01.70", "DD.MM.YY"),
    ("2024-02", "YYYY-MM"),
    ("2024 060", "YYYY DDD"),
    ("2024/02/29 12:05 AM", "YYYY-MM-DD HH12:MI AM"),
    ("2024-02-29 23:59:58.5", "YYYY-MM-DD HH24:MI:SS.MS"),
    ("9999-12-31T01:02:03.000004", 'YYYY-MM-DD"T"HH24:MI:SS.US'),
]


@pytest.mark.parametrize("mask", TIME_MASKS)
def test_a_time_is_written_as_postgresql_writes_it(compare, mask):
    compare([f"to_char(timestamp '{time}', '{mask}')" for time in TIMES])


@pytest.mark.parametrize("mask", NUMBER_MASKS)
def test_a_number_is_written_as_postgresql_writes_it(compare, mask):
    compare([f"to_char(cast({number} as decimal(12,3)), '{mask}')" for number in NUMBERS])


@pytest.mark.parametrize(("text", "mask"), READINGS)
def test_a_time_is_read_as_postgresql_reads_it(compare, text, mask):
    readings = [f"{function}('{text}', '{mask}')" for function in ("to_date", "to_timestamp")]
    compare([f"to_char({it}, 'YYYY-MM-DD HH24:MI:SS.US')" for it in readings])


@pytest.mark.parametrize("call", ["to_char(current_date, 'RM')", "to_char(5, '999PR')", "to_char(0.5, '.99')"])
def test_a_pattern_that_we_lack_is_refused(anabranch, call):
    with pytest.raises(AssertionError, match="is no mask"):
        anabranch("sql", f"select {call}")
