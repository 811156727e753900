"""Draws queries whose rows are settled, whatever the engine: each `limit` and each frame has a total order."""

from dataclasses import dataclass, field
from itertools import count

from expressions import Expressions, columns_of
from tables import NAMES


@dataclass
class Case:
    sql: str
    is_ordered: bool = False
    # The steps that give the same rows with verbs. Each reads the one before it, unless it names a table.
    verbs: list = field(default_factory=list)


class Queries:
    def __init__(self, choices):
        self.choices, self.numbers = choices, count()

    def alias(self):
        return f"a{next(self.numbers)}"

    def over(self, scope, depth):
        def subquery(kind, outer):
            return self.subquery(kind, outer, depth - 1)

        return Expressions(self.choices, scope, subquery if depth > 0 else None)

    def link(self, ours, theirs):
        """A condition between two scopes."""
        choices = self.choices
        left, right = (Expressions(choices, scope) for scope in (ours, theirs))
        kind = choices.one_of("int", "int", "decimal", "text", "date", "timestamp")
        depth = int(choices.one_in(3))
        operator = choices.one_of("=", "=", "=", "is not distinct from", "<", ">=", "<>")
        link = f"{left.of(kind, depth)} {operator} {right.of(kind, depth)}"
        match choices.below(8):
            case 4:
                return f"{link} and {self.link(ours, theirs)}"
            case 5:
                return f"{link} and {choices.one_of(left, right).of('boolean', 1)}"
            case 6:
                return f"{left.of(kind, 0)} between {right.of(kind, 0)} and {right.of(kind, 0)}"
            case 7:
                return f"({link} or {self.link(ours, theirs)})"
        return link

    def table(self, depth, outer=()):
        """Its SQL, its scope, and the columns that tell its rows apart."""
        alias = self.alias()
        if depth <= 0 or self.choices.below(3) < 2:
            return f"{self.choices.one_of(*NAMES)} {alias}", columns_of(alias), [f"{alias}.id"]
        kinds = ["int", "int", "decimal", "text", Expressions(self.choices, []).kind()]
        scope = [(kind, f"{alias}.c{index}") for index, kind in enumerate(kinds)]
        sql = f"{'lateral ' if outer else ''}({self.query(kinds, depth - 1, outer)}) {alias}"
        return sql, scope, None

    def joined(self, depth, outer=()):
        sql, scope, unique = self.table(depth)
        for _ in range(self.choices.one_of(0, 0, 1, 1, 2)):
            kind = self.choices.one_of("join", "left join", "left join", "right join", "full join")
            is_lateral = kind in ("join", "left join") and self.choices.one_in(4)
            other, theirs, their_unique = self.table(depth, scope if is_lateral else ())
            link = self.link([*scope, *outer] if kind == "left join" else scope, theirs)
            sql, scope = f"{sql} {kind} {other} on {link}", scope + theirs
            unique = unique and their_unique and unique + their_unique
        return sql, scope, unique

    def where(self, scope, depth, outer):
        conditions = [self.link(scope, outer)] if outer else []
        conditions += self.choices.several(0, 2, lambda: self.over(scope, depth).of("boolean"))
        return f" where {' and '.join(conditions)}" if conditions else ""

    def subquery(self, kind, outer, depth):
        choices = self.choices
        scope = outer.scope if choices.below(4) else ()
        other = outer.kind()
        if kind == "boolean" and choices.below(4):
            negated = choices.one_of("", "not ")
            match choices.below(4):
                case 0:
                    return f"({negated}exists ({self.query([other], depth, scope)}))"
                case 1:
                    return f"({outer.of(other, 0)} {negated}in ({self.query([other], depth, scope)}))"
                case 2:
                    operator = choices.one_of("> all", "<= any", "= any", "<> all", "<> any", "= all")
                    return f"({outer.of(other, 0)} {operator} ({self.query([other], depth, scope)}))"
            pair = f"({outer.of('int', 0)}, {outer.of(other, 0)})"
            return f"({pair} {negated}in ({self.query(['int', other], depth, scope)}))"
        if choices.one_in(3):
            return f"({self.select([kind], depth, scope)} order by {outer.order(1)} limit 1)"
        sql, own, _ = self.joined(depth, scope)
        totals = self.totals(own, [], 2)
        value = f"coalesce({totals.of(kind, 1)}, {choices.one_of('null', outer.of(kind, 0) if scope else 'null')})"
        having = choices.one_of(" having count(*) >= 0", " having count(*) > 1", "")
        return f"(select {value} from {sql}{self.where(own, depth, scope)}{having})"

    def totals(self, scope, keys, most, depth=0):
        """The expressions over some keys and some aggregates."""
        rows = Expressions(self.choices, scope)
        totals = Expressions(self.choices, keys + self.choices.several(1, most, rows.aggregate))
        if keys and depth > 0:
            totals.subquery = lambda kind, _: self.subquery(kind, Expressions(self.choices, keys), depth - 1)
        return totals

    def select(self, kinds, depth, outer=(), is_last=False):
        choices = self.choices
        sql, scope, unique = self.joined(depth, outer)
        rest = f" from {sql}{self.where(scope, depth, outer)}"
        rows, extra = self.over(scope, depth), []
        match choices.below(5):
            case 2 | 3:
                keys = choices.several(0, 2, rows.column)
                extra = [Expressions(choices, scope).aggregate(is_last)[1]] if is_last else []
                rest += self.group_by([key for _, key in keys])
                rows = self.totals(scope, keys, 3, depth)
                rest += f" having {rows.of('boolean', 1)}" if choices.one_in(3) or not keys else ""
            case 4 if unique:
                windows = choices.several(1, 2, lambda: Expressions(choices, scope).window(unique))
                rows = Expressions(choices, [*windows, *windows, *scope[:1]])
                extra = [window for _, window in windows] if is_last else []
        values = [rows.of(kind, choices.one_of(0, 1, 2)) for kind in kinds] + extra
        listed = ", ".join(f"{value} as c{index}" for index, value in enumerate(values))
        return f"select {'distinct ' if choices.one_in(6) and not extra else ''}{listed}{rest}"

    def group_by(self, keys):
        listed = ", ".join(keys)
        if not keys:
            return ""
        sets = f"grouping sets (({listed}), ({keys[0]}), ())"
        return " group by " + self.choices.one_of(
            listed, listed, listed, f"rollup ({listed})", f"cube ({listed})", sets
        )

    def order_by(self, kinds):
        order = Expressions(self.choices, []).order
        return " order by " + ", ".join(order(index + 1) for index in range(len(kinds)))

    def query(self, kinds, depth, outer=()):
        choices = self.choices
        sql = self.select(kinds, depth, outer)
        match choices.below(8):
            case 5:
                operator = choices.one_of("union", "except", "intersect") + choices.one_of("", " all")
                return f"{sql} {operator} {self.select(kinds, 0, outer if choices.below(2) else ())}"
            case 6:
                return f"{sql}{self.order_by(kinds)} limit {choices.one_of(2, 1, 5)} offset {choices.one_of(0, 1)}"
            case 7:
                name = self.alias()
                return f"with {name} as ({sql}) select * from {name} union all select * from {name}"
        return sql

    def case(self):
        choices = self.choices
        rows = Expressions(choices, columns_of(""))
        kinds = choices.several(1, 3, rows.kind)
        match choices.below(10):
            case 0 | 1:
                return Case(f"select id, {', '.join(rows.of(kind, 3) for kind in kinds)} from t")
            case 2 | 3 | 4:
                return Case(self.select(kinds, 2, is_last=True))
            case 5:
                return Case(f"select * from ({self.query(kinds, 1)}) z{self.order_by(kinds)}", is_ordered=True)
            case 6:
                return Case(self.query(kinds, 2))
            case 7:
                return self.using(rows)
        return self.with_verbs(rows, kinds)

    def using(self, rows):
        first, second = (self.choices.one_of("join", "left join", "right join", "full join") for _ in range(2))
        key = self.choices.one_of("id", "g", "s")
        sides = [f"(select {key}, n as n{name} from {name} where {rows.of('boolean', 1)}) {name}" for name in NAMES]
        joins = f"{sides[0]} {first} {sides[1]} using ({key}) natural {second} {sides[2]}"
        return Case(f"select *, t.{key} as own from {joins} where {key} is {self.choices.one_of('not null', 'null')}")

    def with_verbs(self, rows, kinds):
        choices = self.choices
        condition = rows.of("boolean")
        values = {f"c{index}": rows.of(kind) for index, kind in enumerate(kinds)}
        verbs, source = [{"from": "t", "filter": condition}], f"from t where {condition}"

        def listed(named):
            return ", ".join(f"{value} as {name}" for name, value in named.items())

        match choices.below(4):
            case 0:
                values["win"] = rows.window(["id"])[1]
                steps = [{"derive": values}, {"select": ["id", *values]}]
                return Case(f"select id, {listed(values)} {source}", verbs=verbs + steps)
            case 1:
                totals = {f"total{index}": rows.aggregate(is_last=True)[1] for index in range(2)}
                keys = {"c0": values["c0"]}
                step = {"aggregate": {"by": [listed(keys)], "values": totals}}
                return Case(f"select {listed(keys | totals)} {source} group by 1", verbs=[*verbs, step])
        return self.filtered_join()

    def filtered_join(self):
        """The verbs `join`, `sort` and `filter`, whose conditions the planner may test before the other two."""
        choices = self.choices
        kind, key = choices.one_of("inner", "left", "right", "full"), choices.one_of("g", "k", "m", "s", "d")
        link = self.link(columns_of("t"), columns_of("u"))
        left = columns_of("")
        right = [(of, f"{name}_right") for of, name in left if name != key]
        conditions = choices.several(0, 3, lambda: Expressions(choices, choices.one_of(left, right, left + right)))
        condition = " and ".join(["true", *(over.of("boolean", 1) for over in conditions)])

        columns = [f"t.{name}, u.{name} as {name}_right" for _, name in left if name != key]
        joined = f"""select coalesce(t.{key}, u.{key}) as {key}, {", ".join(columns)}
                     from t {kind} join u on t.{key} = u.{key} and {link}"""
        verbs = [
            {"from": ["t", "u"], "join": {"on": [key], "type": kind, "where": link}},
            *choices.one_of([], [{"sort": ["id"]}]),
            {"filter": condition},
            {"select": ["id", "id_right"]},
        ]
        return Case(f"select id, id_right from ({joined}) z where {condition}", verbs=verbs)
