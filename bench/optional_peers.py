"""The peers that run only if `--peers` names them. Their packages are in requirements-peers.txt.

Each runs the workload's SQL, which SQLGlot translates from DuckDB's dialect before the clock starts. A workload that
a peer then refuses, or for which it gives other rows, is left out for that peer.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads.model import Table, Workload

Work = Callable[[], None]
SPARK_TYPES = {"text": "string", "timestamptz": "timestamp"}
CLICKHOUSE_TYPES = {
    "bigint": "Int64", "int": "Int32", "double": "Float64", "decimal(15,2)": "Decimal(15,2)", "text": "String",
    "date": "Date32", "timestamptz": "DateTime64(6)",
}  # fmt: skip
CLICKHOUSE_FORMATS = {"parquet": "Parquet", "csv": "CSVWithNames", "jsonl": "JSONEachRow"}
# These make ClickHouse follow standard SQL, and write what the other peers write.
CLICKHOUSE_SETTINGS = """join_use_nulls = 1, group_by_use_nulls = 1, prefer_column_name_to_alias = 1,
    aggregate_functions_null_for_empty = 1, session_timezone = 'UTC', date_time_input_format = 'best_effort',
    output_format_parquet_compression_method = 'snappy', output_format_decimal_trailing_zeros = 1,
    output_format_json_quote_64bit_integers = 0"""


def translate(workload: Workload, dialect: str) -> tuple[dict[str, str], list[str]]:
    """The workload's shared queries by name, and its outputs' queries."""
    from sqlglot import transpile

    shared = {name: transpile(query, "duckdb", dialect)[0] for name, query in workload.shared.items()}
    return shared, [transpile(output.sql, "duckdb", dialect)[0] for output in workload.outputs]


def spark_work(session: Any, workload: Workload, data: str, out: str, can_cache: bool) -> Work:
    """Spark's writers give a folder of files for each output."""
    shared, queries = translate(workload, "spark")
    session.conf.set("spark.sql.session.timeZone", "UTC")
    session.sql("select 1").collect()

    def scan(table: Table) -> Any:
        path = f"{data}/{table.path}"
        schema = ", ".join(f"{column} {SPARK_TYPES.get(kind, kind)}" for column, kind in table.columns.items())
        if table.format == "csv":
            return session.read.csv(path, schema=schema, header=True, nullValue=table.null or None)
        if table.format == "jsonl":
            return session.read.json(path, schema=schema)
        return session.read.parquet(path)

    def work() -> None:
        for table in workload.tables:
            scan(table).createOrReplaceTempView(table.name)
        for name, query in shared.items():
            rows = session.sql(query)
            (rows.cache() if can_cache else rows).createOrReplaceTempView(name)
        for output, query in zip(workload.outputs, queries):
            writer = session.sql(query).write
            path = f"{out}/{output.path}"
            if output.format == "csv":
                writer.csv(path, header=True)
            elif output.format == "jsonl":
                writer.json(path)
            else:
                writer.parquet(path, compression="snappy", partitionBy=list(output.partition_by) or None)

    return work


def sail(workload: Workload, data: str, out: str) -> Work:
    os.environ.setdefault("RUST_LOG", "error")
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    host, port = server.listening_address
    session = SparkSession.builder.remote(f"sc://{host}:{port}").getOrCreate()
    session.server = server  # The server stops once nothing refers to it.
    return spark_work(session, workload, data, out, can_cache=False)


def spark(workload: Workload, data: str, out: str) -> Work:
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", "8g")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )
    return spark_work(session, workload, data, out, can_cache=True)


def chdb(workload: Workload, data: str, out: str) -> Work:
    from chdb.session import Session

    shared, queries = translate(workload, "clickhouse")
    db = Session()
    db.query(f"set {CLICKHOUSE_SETTINGS}")

    def scan(table: Table) -> str:
        arguments = [f"{data}/{table.path}", CLICKHOUSE_FORMATS[table.format]]
        if table.columns:
            types = (f"{column} Nullable({CLICKHOUSE_TYPES[kind]})" for column, kind in table.columns.items())
            arguments.append(", ".join(types))
        return f"file({', '.join(map(repr, arguments))})"

    def work() -> None:
        for table in workload.tables:
            if table.null:
                db.query(f"set format_csv_null_representation = '{table.null}'")
            db.query(f"create view {table.name} as select * from {scan(table)}")
        for name, query in shared.items():
            db.query(f"create table {name} engine = Memory as {query}")
        for output, query in zip(workload.outputs, queries):
            path = f"{out}/{output.path}"
            partitions = ""
            if output.partition_by:
                path += "{_partition_id}.parquet"
                partitions = f"partition by concatWithSeparator('-', {', '.join(output.partition_by)})"
            db.query(f"insert into function file('{path}', '{CLICKHOUSE_FORMATS[output.format]}') {partitions} {query}")

    return work


def datafusion(workload: Workload, data: str, out: str) -> Work:
    from datafusion import SessionContext

    db = SessionContext()
    formats = {"parquet": "parquet", "csv": "csv", "jsonl": "json"}

    def work() -> None:
        for table in workload.tables:
            columns = ", ".join(f"{column} {kind}" for column, kind in table.columns.items())
            db.sql(
                f"""create external table {table.name} {f"({columns})" if columns else ""}
                    stored as {formats[table.format]} location '{Path(data, table.path)}'
                    {"options ('format.has_header' 'true')" if table.format == "csv" else ""}"""
            ).collect()
        for name, query in workload.shared.items():
            db.sql(f"create view {name} as {query}").collect()
        for output in workload.outputs:
            db.sql(
                f"""copy ({output.sql}) to '{out}/{output.path}' stored as {formats[output.format]}
                    {f"partitioned by ({', '.join(output.partition_by)})" if output.partition_by else ""}
                    {"options ('format.compression' 'snappy')" if output.format == "parquet" else ""}"""
            ).collect()

    return work


OPTIONAL_PEERS = {peer.__name__: peer for peer in (sail, chdb, datafusion, spark)}
