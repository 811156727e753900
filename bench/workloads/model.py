"""What a workload declares: its input tables, its pipeline's steps, its outputs, and the same work for the peers."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """An input. Its path is a file or a glob in the data set's folder."""

    name: str
    path: str
    # Text formats list every column with its type, so that no system spends time on inference.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The text that stands for null in a CSV file.
    null: str = ""

    @property
    def format(self) -> str:
        return self.path.removesuffix(".gz").rsplit(".", 1)[1]

    def read_options(self) -> dict[str, object]:
        options: dict[str, object] = {"path": f"${{data}}/{self.path}"}
        if self.columns:
            options["columns"] = self.columns
        if self.null:
            options["null_values"] = [self.null]
        return options


@dataclass(frozen=True)
class Output:
    """A file or a folder that the workload writes. Its name is that of the pipeline's step that has the rows."""

    name: str
    # The same rows in DuckDB's SQL. Every peer runs this query unless the workload has a faster way for it.
    sql: str
    # Where Anabranch promises a row order, the columns whose sequence shows that order.
    order: Sequence[str] = ()
    # A query that gives the expected sequence, for an order that `sql` would have to restore with a sort of its own.
    # The peers may then write any order. The query is not timed, and can read DuckDB's rows as `output`.
    order_from: str = ""
    format: str = "parquet"
    partition_by: Sequence[str] = ()

    @property
    def path(self) -> str:
        return f"{self.name}/" if self.partition_by else f"{self.name}.{self.format}"

    @property
    def peers_keep_order(self) -> bool:
        return bool(self.order) and not self.order_from

    def write_options(self) -> dict[str, object]:
        options: dict[str, object] = {"path": f"${{out}}/{self.path}"}
        if self.partition_by:
            options["partition_by"] = self.partition_by
        return options


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    # A key of `datasets.GENERATORS`, or `flights`.
    dataset: str
    tables: Sequence[Table]
    outputs: Sequence[Output]
    # The YAML of the steps between the reads and the writes. With none, the pipeline is pipelines/NAME.yaml.
    steps: str | None = None
    # Queries that several outputs read, by name. A peer works each out once if it can.
    shared: Mapping[str, str] = field(default_factory=dict)
    # For one output, where Polars' own API is faster than its SQL or the SQL does not run. The function takes the
    # `polars` module and a lazy frame for each table. Importing the module here would add to every peak of memory.
    polars: Callable[..., Any] | None = None

    def pipeline(self) -> str:
        """The YAML of the whole pipeline, whose parameters `data` and `out` are folders."""
        reads = [f"{table.name}: {json.dumps({'read': table.read_options()})}" for table in self.tables]
        writes = [
            f"{output.name.replace('.', '_')}_out: {json.dumps({'from': output.name, 'write': output.write_options()})}"
            for output in self.outputs
        ]
        steps = "\n".join([*reads, textwrap.dedent(self.steps or "").strip(), *writes])
        return f"# {self.about}\nparams: {{data: data, out: out}}\nsteps:\n{textwrap.indent(steps, '  ')}\n"


def parquet(*names: str) -> list[Table]:
    return [Table(name, f"{name}.parquet") for name in names]


def sql_step(name: str, tables: Sequence[Table], query: str) -> str:
    return f"{name}: {json.dumps({'from': [table.name for table in tables], 'sql': ' '.join(query.split())})}"
