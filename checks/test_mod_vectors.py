"""`mod` places each key where Kettle does."""

import csv

TYPES = {"Integer": "bigint", "String": "text", "Number": "double", "Date": "timestamptz", "Boolean": "boolean"}
VALUES = {"null": [None], "null/empty": [None, ""], "U+1F600": ["\U0001f600"]}


def test_every_vector(run_steps, shared):
    with (shared / "kettle/mod-partition-vectors.tsv").open() as file:
        vectors = list(csv.DictReader(file, delimiter="\t"))
    assert vectors
    for vector in vectors:
        kind, text = vector["key"].split(" ", 1)
        column = f"decimal(20,{len(text.partition('.')[2])})" if kind == "BigNumber" else TYPES[kind]
        values = VALUES.get(text, [text])
        placed = run_steps(
            key={"rows": {"columns": {"k": column}, "values": [[value] for value in values]}},
            **{
                f"by{n}": {"partition": {"method": "mod", "by": ["k"], "partitions": n, "column": f"n{n}"}}
                for n in (3, 4, 7)
            },
            places={"drop": ["k"]},
            out={"write": {"path": "-", "header": False}},
        )
        assert placed.split() == [f"{vector['n=3']},{vector['n=4']},{vector['n=7']}"] * len(values), vector["key"]
