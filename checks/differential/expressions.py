"""Draws expressions. In a form, `<kind>` is another expression, and `<#list>` one of that list.

The forms leave out what the manual settles in its own way, such as casts that cut, and `/` of exact numbers.
"""

import re

from tables import COLUMNS

KINDS = ["int", "decimal", "text", "boolean", "date", "timestamp", "timestamptz", "double"]

LISTS = {
    "int": ["1", "0", "2", "3", "(-1)", "10"],
    "decimal": ["2.5", "0.0", "1.01", "(-0.35)", "1.005", "99.5", "3.00"],
    "double": ["cast(0.5 as float8)", "cast(2 as float8)", "cast(-2.5 as float8)"],
    "text": ["'Apple'", "''", "'a'", "'007'", "'p'", "','"],
    "boolean": ["true", "false"],
    "date": ["date '2024-01-31'", "date '2024-02-29'", "date '9000-12-31'"],
    "timestamp": ["timestamp '2024-01-31 23:30:00'", "timestamp '2024-03-31 02:30:00'", "timestamp '2024-01-31'"],
    "timestamptz": ["timestamptz '2024-03-31 01:30:00Z'", "timestamptz '2024-10-27 02:30:00+02'"],
    "small": ["1", "0", "2", "3"],
    "places": ["1", "0", "2", "3", "-1"],
    "op": ["=", "<>", "<", "<=", ">", ">=", "is distinct from", "is not distinct from"],
    "not": ["", "not "],
    "zone": ["'Europe/Berlin'", "'UTC'", "'America/New_York'", "'Asia/Kolkata'", "'Australia/Sydney'"],
    "unit": ["'day'", "'month'", "'year'", "'week'", "'quarter'", "'hour'", "'minute'", "'second'"],
    "part": ["year", "month", "day", "dow", "doy", "week", "quarter", "isodow", "isoyear", "century", "decade"],
    "interval": [f"interval '{text}'" for text in ("1 day", "1 month", "36 hours", "-1 year 2 days", "01:30:00")],
    "like": ["'A%'", "'%p%'", "'_pple'", "''", "'%'", "'a,%c'"],
    "regex": ["'p+'", "'^a'", "'(a)(p)'", "'[0-9]'", "','", "'e$'"],
    "replacement": ["'X'", "''", "'$1'", "'\\\\'"],
    "test": ["null", "true", "false", "unknown"],
}

OF_ANY_KIND = [
    "coalesce(<same>, <same>)",
    "(case when <boolean> then <same> else <same> end)",
    "(case <int> when <#int> then <same> when <int> then <same> end)",
    "nullif(<same>, <same>)",
    "greatest(<same>, <same>)",
    "least(<same>, <same>, <same>)",
]

FORMS = {
    "int": [
        *("(<int> + <int>)", "(<int> - <int> * <int>)", "(<int> % 3)", "mod(<int>, 2)", "abs(<int>)", "(- <int>)"),
        *("length(<text>)", "strpos(<text>, <text>)", "(<date> - <date>)", "cast(<boolean> as int)", "(<int> & 6)"),
        *("cast(extract(<#part> from <date>) as int)", "cast(extract(hour from <timestamp>) as int)"),
        *("cast(extract(<#part> from <timestamptz>) as int)", "cast(round(<decimal>) as bigint)"),
        "cast(extract(day from <timestamp> - <timestamp>) as int)",
        "cast(extract(month from age(<timestamp>, <timestamp>)) as int)",
        "cast(extract(day from age(<timestamp>, <timestamp>)) as int)",
    ],
    "decimal": [
        *("round(<decimal>, <#places>)", "round(<decimal>, 2)", "round(<decimal>)", "trunc(<decimal>, <#small>)"),
        *("ceil(<decimal>)", "floor(<decimal>)", "abs(<decimal>)", "(<decimal> + <decimal>)", "(<decimal> - <int>)"),
        *("(<decimal> * <decimal>)", "(<decimal> % 1)", "(<decimal> % 0.3)", "coalesce(<decimal>, <int>)"),
        *("cast(<decimal> as numeric(18,1))", "cast(<int> as numeric(18,2))", "greatest(<decimal>, <int>)"),
    ],
    "double": [
        *("(<double> + <double>)", "(<double> * <int>)", "(<double> / 4)", "floor(<double>)", "abs(<double>)"),
        *("power(<double>, 2)", "cast(<int> as float8)", "coalesce(<double>, <int>)", "sign(<double>)"),
        "cast(floor(extract(epoch from <timestamp>)) as float8)",
        "cast(floor(extract(epoch from <timestamptz> - <timestamptz>)) as float8)",
    ],
    "text": [
        *("(<text> || <text>)", "(<text> || <int> + 1)", "lower(<text>)", "concat(<text>, <int>)", "trim(<text>)"),
        *("substr(<text>, <#small>, <#small>)", "left(<text>, <#places>)", "right(<text>, <#places>)"),
        *("replace(<text>, <#text>, <text>)", "lpad(<text>, 4, '0')", "split_part(<text>, ',', 2)", "reverse(<text>)"),
        *("regexp_replace(<text>, <#regex>, <#replacement>)", "regexp_replace(<text>, <#regex>, 'X', 'g')"),
        *("cast(<int> as text)", "cast(<date> as text)", "cast(<timestamp> as text)", "cast(<boolean> as text)"),
        *("concat_ws('|', <text>, <timestamptz>)", "trim(leading from <text>)", "md5(<text>)"),
    ],
    "boolean": [
        *("(<other> <#op> <other>)", "(<other> <#op> <other>)", "(<other> <#op> <#other>)", "(<#other> <#op> <other>)"),
        *("(<boolean> and <boolean>)", "(<boolean> or <boolean>)", "(not <boolean>)", "(<boolean> is <#not><#test>)"),
        *("(<other> <#op> <other> and <boolean>)", "(<boolean> or <other> <#op> <other> and <boolean>)"),
        *("(<other> is <#not>null)", "(<other> <#not>between <other> and <other>)"),
        *("(<other> <#not>in (<#other>, <#other>))", "(<other> <#not>in (<#other>, null, <other>))"),
        *("(<decimal> <#op> <int>)", "(<double> <#op> <int>)", "(<date> <#op> <timestamp>)"),
        *("(<timestamp> <#op> <timestamptz>)", "(<date> <#op> '2024-01-31')", "(<timestamp> <#op> '2024-01-31')"),
        *("(<text> <#not>like <#like>)", "(<text> ilike <#like>)", "((<int>, <text>) = (<int>, <text>))"),
        *("(<timestamp> - <timestamp> <#op> <#interval>)", "(<int> = any (array[<int>, <int>]))"),
    ],
    "date": ["(<date> + <#int>)", "cast(<timestamp> as date)", "cast(<timestamptz> at time zone <#zone> as date)"],
    "timestamp": [
        *("date_trunc(<#unit>, <timestamp>)", "(<timestamp> + <#interval>)", "(<timestamp> - <#int> * <#interval>)"),
        *("(<timestamptz> at time zone <#zone>)", "cast(<date> as timestamp)", "coalesce(<timestamp>, <date>)"),
        *("cast(<date> + <#interval> as timestamp)", "cast(<timestamp> as timestamp(0))"),
    ],
    "timestamptz": [
        *("(<timestamp> at time zone <#zone>)", "date_trunc(<#unit>, <timestamptz>)", "(<timestamptz> + <#interval>)"),
        "coalesce(<timestamptz>, <timestamp>)",
    ],
}

# The kind of each result, and its form.
AGGREGATES = [
    *(("int", form) for form in ("count(*)", "count(<other>)", "sum(<int>)", "count(distinct <other>)")),
    *(("int", form) for form in ("sum(distinct <int>)", "bit_xor(<int>)", "bit_or(distinct <int>)")),
    *(("decimal", "sum(<decimal>)"), ("double", "sum(<double>)")),
    *(("boolean", "bool_and(<boolean>)"), ("boolean", "bool_or(<boolean>)")),
    *((kind, f"{extreme}(<{kind}>)") for kind in KINDS if kind != "boolean" for extreme in ("min", "max")),
]
# Their last digits vary, so nothing is worked out from them.
INEXACT = ["avg(<decimal>)", "avg(<int>)", "avg(<double>)", "stddev(<int>)", "var_pop(distinct <int>)"]
ORDERED_SETS = [
    "percentile_cont(0.95) within group (order by <double>)",
    "percentile_disc(0.3) within group (order by <int> desc)",
]
FRAMES = [
    *("", "rows 1 preceding", "rows between 1 preceding and 1 following", "rows between 2 following and 3 following"),
    *("rows between current row and unbounded following", "rows unbounded preceding"),
]


def columns_of(alias):
    """A scope, which lists each column's kind and its SQL."""
    prefix = f"{alias}." if alias else ""
    return [("int", f"{prefix}id"), *((kind, prefix + name) for name, (kind, *_) in COLUMNS.items())]


class Expressions:
    def __init__(self, choices, scope, subquery=None):
        self.choices, self.scope, self.subquery = choices, scope, subquery

    def kind(self):
        return self.choices.one_of(*KINDS, "int", "decimal")

    def of(self, kind, depth=2):
        choices = self.choices
        if depth == 0 or choices.below(4) == 0:
            columns = [sql for own, sql in self.scope if own == kind]
            return choices.one_of(*(LISTS[kind] if not columns or choices.one_in(6) else columns))
        if self.subquery and choices.one_in(5):
            return self.subquery(kind, self)
        return self.filled(choices.one_of(*(OF_ANY_KIND if choices.one_in(5) else FORMS[kind])), depth - 1, kind)

    def filled(self, form, depth=1, same=None):
        kinds = {"same": same, "other": self.kind() if "other>" in form else None}

        def part(found):
            name = kinds.get(found[2], found[2])
            return self.choices.one_of(*LISTS[name]) if found[1] else self.of(name, depth)

        return re.sub(r"<(#?)([a-z]+)>", part, form)

    def column(self):
        return self.choices.one_of(*self.scope)

    def order(self, value):
        return f"{value} {self.choices.one_of('asc', 'desc')} nulls {self.choices.one_of('last', 'first')}"

    def aggregate(self, is_last=False):
        """Its kind and its SQL. Nothing is worked out from one that `is_last`."""
        kind, form = self.choices.one_of(*AGGREGATES)
        if is_last and self.choices.one_in(4):
            kind, form = "double", self.choices.one_of(*INEXACT, *ORDERED_SETS)
        return kind, self.filled(form + (" filter (where <boolean>)" if self.choices.one_in(5) else ""))

    def window(self, unique):
        """Its kind and its SQL. The columns `unique` tell all rows apart."""
        choices = self.choices
        groups = f"partition by {self.of(self.kind(), 1)} " if choices.below(3) else ""
        tied = f"{groups}order by {self.order(self.of(self.kind(), 1))}"
        total = ", ".join([tied, *(f"{column} nulls last" for column in unique)])
        kind, aggregate = self.aggregate()
        aggregate = aggregate.replace("distinct ", "") if "distinct from" not in aggregate else "count(*)"
        kind = "int" if aggregate == "count(*)" else kind
        shift = self.filled(f"{choices.one_of('lag', 'lead')}(<same>, <#small>, <same>)", 0, kind)
        end = self.filled(choices.one_of("first_value(<same>)", "last_value(<same>)", "nth_value(<same>, 2)"), 0, kind)
        frame = choices.one_of(*FRAMES)
        near = self.order(self.of(choices.one_of("int", "decimal"), 1))
        return choices.one_of(
            ("int", f"row_number() over ({total})"),
            ("int", f"{choices.one_of('rank', 'dense_rank')}() over ({tied})"),
            ("int", f"ntile(3) over ({total})"),
            (kind, f"{aggregate} over ({groups})"),
            (kind, f"{aggregate} over ({tied})"),
            (kind, f"{aggregate} over ({total} {frame})"),
            (kind, f"{aggregate} over ({groups}order by {near} range between 1 preceding and 2 following)"),
            (kind, f"{shift} over ({total})"),
            (kind, f"{end} over ({total} {frame})"),
        )
