"""Reduces a workload's outputs to small fingerprints, and tells whether other outputs match them.

    fingerprints.py take WORKLOAD DATA_DIR OUT_DIR                   prints the fingerprints as JSON
    fingerprints.py check WORKLOAD OUT_DIR FILE none|peer|all       fails unless the outputs match those in FILE

Each row's exact columns are hashed, and the hash puts the row in one of 256 buckets. A bucket has its number of rows
and the sum of its hashes, which must be equal. For each floating-point column it has a sum of the values, each
weighted by its row's hash, which must agree to ten digits. So a value that moves to another row is noticed too. The
order is a sum of hashes of each row's position and its ordering columns. The last argument of `check` says which
orders count: none, those that the peers must keep, or all that Anabranch promises.
"""

import json
import sys
from pathlib import Path
from typing import Any

import duckdb

import workloads
from peers import duckdb_scan
from workloads.model import Output, Workload

BUCKETS = 256
RELATIVE_ERROR = 1e-10
FLOATS = ("DOUBLE", "FLOAT")
# The names and the types of the columns, the buckets, and the hash of the order.
Fingerprint = dict[str, Any]


class Mismatch(Exception):
    """An output differs from the reference. The message says how."""


def open_output(output: Output, out: Path) -> dict[str, str]:
    """Makes the view `output`, and gives its columns' types. CSV is compared as text."""
    path = out / output.path
    if not path.exists():
        raise Mismatch("it is missing")
    files = f"'{path}/**/*.{'json' if output.format == 'jsonl' else output.format}'" if path.is_dir() else f"'{path}'"
    scans = {
        "parquet": f"read_parquet({files})",
        "csv": f"read_csv({files}, header=true, delim=',', quote='\"', escape='\"', all_varchar=true)",
        "jsonl": f"read_ndjson({files})",
    }
    duckdb.execute(f"create or replace view output as from {scans[output.format]}")
    return {name: kind for name, kind, *_ in duckdb.execute("describe output").fetchall()}


def conform(found: dict[str, str], expected: dict[str, str]) -> dict[str, str]:
    """For each expected column, SQL that gives the output's column in the expected type.

    Systems choose different types for sums and counts. A cast that would change an exact value is an error.
    """
    # A name that no query gives, as for a bare `sum(x)`, is each system's own choice.
    unnamed = [name for name in found if name not in expected]
    columns = {}
    for name, kind in expected.items():
        if name not in found and (name.isidentifier() or not unnamed):
            raise Mismatch(f"it lacks the column {name}")
        source = name if name in found else unnamed.pop(0)
        value = '"' + source.replace('"', '""') + '"'
        cast = f"cast({value} as {kind})"
        if found[source] != kind and kind not in FLOATS:
            cast = f"if({cast} is not distinct from {value}, {cast}, error('a value of {name} is no {kind}'))"
        columns[name] = cast
    if unnamed:
        raise Mismatch(f"it has the further columns {unnamed}")
    return columns


def buckets(columns: dict[str, str], types: dict[str, str]) -> list[list[Any]]:
    """Each bucket's number, rows and sum of hashes, then a weighted sum and a magnitude for each column of floats."""
    floats = [columns[name] for name, kind in types.items() if kind in FLOATS]
    exact = [columns[name] for name, kind in types.items() if kind not in FLOATS]
    # Nulls, NaN and the infinities are compared exactly.
    exact += [f"if(isfinite({value}), '', {value}::text)" for value in floats]
    finite = [f"if(isfinite({value}), {value}, 0)" for value in floats]
    sums = "".join(f", sum({value} * (1 + (_hash >> 44) / 1048576)), sum(abs({value}))" for value in finite)
    query = f"""select _hash % {BUCKETS}, count(*), sum(_hash) {sums}
                from (select *, hash(hash({", ".join(exact)})) as _hash from output) group by 1 order by 1"""
    return [list(bucket) for bucket in duckdb.execute(query).fetchall()]


def sequence(output: Output, columns: dict[str, str], rows: str) -> int:
    keys = ", ".join(columns[name] for name in output.order)
    query = (
        f"select sum(hash(hash(_position, {keys}))) from (select row_number() over () as _position, * from ({rows}))"
    )
    return duckdb.execute(query).fetchall()[0][0]


def take(workload: Workload, data: str, out: Path) -> dict[str, Fingerprint]:
    for table in workload.tables:
        duckdb.execute(f"create view {table.name} as from {duckdb_scan(table, data)}")
    fingerprints = {}
    for output in workload.outputs:
        types = open_output(output, out)
        columns = conform(types, types)
        order = sequence(output, columns, output.order_from or "from output") if output.order else None
        fingerprints[output.name] = {"types": types, "buckets": buckets(columns, types), "order": order}
    return fingerprints


def rounding(kind: str) -> float:
    """How far a decimal of six places or more, such as an average, may be from the float that DuckDB gives."""
    places = int(kind.rstrip(")").split(",")[1]) if kind.startswith("DECIMAL") else 0
    return 10.0**-places if places >= 6 else 0


def check(output: Output, out: Path, reference: Fingerprint, is_ordered: bool) -> None:
    types = reference["types"]
    found = open_output(output, out)
    columns = conform(found, types)
    ours = buckets(columns, types)
    theirs = reference["buckets"]
    rows, expected_rows = (sum(bucket[1] for bucket in side) for side in (ours, theirs))
    if rows != expected_rows:
        raise Mismatch(f"it has {rows} rows, not {expected_rows}")
    if [bucket[:3] for bucket in ours] != [bucket[:3] for bucket in theirs]:
        raise Mismatch("its rows have other values")
    for index, name in enumerate(name for name, kind in types.items() if kind in FLOATS):
        at = 3 + 2 * index
        for bucket, expected in zip(ours, theirs):
            allowed = RELATIVE_ERROR * expected[at + 1] + (rounding(found.get(name, "")) + 1e-15) * expected[1]
            if abs(bucket[at] - expected[at]) > allowed:
                raise Mismatch(f"its column {name} has other values")
    if is_ordered and sequence(output, columns, "from output") != reference["order"]:
        raise Mismatch("its rows are in another order")


def main() -> None:
    action, name, *arguments = sys.argv[1:]
    workload = workloads.find(name)
    duckdb.execute("set timezone = 'UTC'; set enable_progress_bar = false")
    if action == "take":
        print(json.dumps(take(workload, arguments[0], Path(arguments[1]))))
        return
    out, file, orders = arguments
    references = json.loads(Path(file).read_text())
    for output in workload.outputs:
        is_ordered = {"none": False, "peer": output.peers_keep_order, "all": bool(output.order)}[orders]
        try:
            check(output, Path(out), references[output.name], is_ordered)
        except (Mismatch, duckdb.Error) as mismatch:
            sys.exit(f"{output.path} differs from the reference: {mismatch}")


if __name__ == "__main__":
    main()
