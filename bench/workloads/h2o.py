"""The ten group-by tasks and the five join tasks of the H2O db-benchmark, from Parquet to Parquet."""

import json
from collections.abc import Callable
from typing import Any

from workloads.model import Output, Workload, parquet

COLUMNS = {
    "small": ["id1", "id4"],
    "medium": ["id1", "id2", "id4", "id5"],
    "big": ["id1", "id2", "id3", "id4", "id5", "id6"],
}


def group_by(number: int, keys: str, polars: Callable[..., Any] | None = None, **values: str) -> Workload:
    aggregates = ", ".join(f"{expression} as {name}" for name, expression in values.items())
    return Workload(
        f"h2o_group_{number:02}",
        f"By {keys}: {', '.join(values.values())}.",
        "h2o_groups",
        parquet("groups"),
        steps=f"result: {{aggregate: {{by: [{keys}], values: {json.dumps(values)}}}}}",
        outputs=[Output("result", f"select {keys}, {aggregates} from groups group by {keys}")],
        polars=polars,
    )


def join(number: int, table: str, key: str, kind: str) -> Workload:
    others = ", ".join(f"{table}.{column} as {column}_right" for column in COLUMNS[table] if column != key)
    query = f"select facts.*, {others}, v2 from facts {kind} join {table} on facts.{key} = {table}.{key}"
    return Workload(
        f"h2o_join_{number}",
        f"The {kind} join with the {table} table, on {key}.",
        "h2o_joins",
        parquet("facts", table),
        steps=f"result: {{from: [facts, {table}], join: {{on: [{key}], type: {kind}}}}}",
        outputs=[Output("result", query)],
        polars=lambda pl, facts, other: facts.join(other, on=key, how=kind),
    )


WORKLOADS = [
    group_by(1, "id1", v1="sum(v1)"),
    group_by(2, "id1, id2", v1="sum(v1)"),
    group_by(3, "id3", v1="sum(v1)", v3="avg(v3)"),
    group_by(4, "id4", v1="avg(v1)", v2="avg(v2)", v3="avg(v3)"),
    group_by(5, "id6", v1="sum(v1)", v2="sum(v2)", v3="sum(v3)"),
    group_by(6, "id4, id5", middle="median(v3)", spread="stddev(v3)"),
    group_by(7, "id3", width="max(v1) - min(v2)"),
    Workload(
        "h2o_group_08",
        "By id6: the two largest v3.",
        "h2o_groups",
        parquet("groups"),
        steps="""
            ranked:
              derive:
                place: row_number() over (partition by id6 order by v3 desc)
            largest: {filter: place <= 2}
            result: {select: [id6, v3]}
        """,
        outputs=[Output("result", "select id6, unnest(max(v3, 2)) as v3 from groups group by id6")],
        polars=lambda pl, groups: groups.group_by("id6").agg(pl.col("v3").top_k(2)).explode("v3"),
    ),
    group_by(
        9,
        "id2, id4",
        r2="power(corr(v1, v2), 2)",
        polars=lambda pl, groups: groups.group_by("id2", "id4").agg(r2=pl.corr("v1", "v2") ** 2),
    ),
    group_by(10, "id1, id2, id3, id4, id5, id6", v3="sum(v3)", n="count(*)"),
    join(1, "small", "id1", "inner"),
    join(2, "medium", "id2", "inner"),
    join(3, "medium", "id2", "left"),
    join(4, "medium", "id5", "inner"),
    join(5, "big", "id3", "inner"),
]
