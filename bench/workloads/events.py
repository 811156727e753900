"""Workloads over the 5 million events of telemetry.py, whose keys are text and are skewed."""

from workloads.model import Output, Table, Workload, parquet, sql_step

EVENTS = {
    "ts": "timestamptz", "tenant": "text", "service": "text", "metric": "text", "host": "text", "region": "text",
    "version": "text", "value": "bigint",
}  # fmt: skip
OUTAGES = """select host, count(*) as outages
             from (select host, ts, lag(ts) over (partition by host order by ts) as previous from events) gaps
             where ts > previous + interval '30 minutes' group by host"""

WORKLOADS = [
    Workload(
        "text_keys",
        "A group-by on two text keys, with 500,000 groups.",
        "telemetry",
        parquet("events"),
        steps="""
            series:
              aggregate:
                by: [host, metric]
                values: {events: count(*), mean: avg(value), peak: max(value), seen: max(ts)}
        """,
        outputs=[
            Output(
                "series",
                """select host, metric, count(*) as events, avg(value) as mean, max(value) as peak, max(ts) as seen
                   from events group by host, metric""",
            )
        ],
    ),
    Workload(
        "skewed_join",
        "A left join on a skewed text key, and totals by keys that are null where nothing matched.",
        "telemetry",
        parquet("events", "hosts"),
        steps="""
            placed:
              from: [events, hosts]
              join: {on: [host], type: left}
            totals:
              aggregate: {by: [team, rack, service], values: {events: count(*), total: sum(value)}}
        """,
        outputs=[
            Output(
                "totals",
                """select team, rack, service, count(*) as events, sum(value) as total
                   from events left join hosts using (host) group by team, rack, service""",
            )
        ],
    ),
    Workload(
        "latest",
        "The latest event of each of 500,000 series.",
        "telemetry",
        parquet("events"),
        steps="latest: {distinct: {by: [host, metric], order_by: [ts desc, value desc]}}",
        outputs=[
            Output(
                "latest",
                """select * from events
                   qualify row_number() over (partition by host, metric order by ts desc, value desc) = 1""",
            )
        ],
    ),
    Workload(
        "distinct_rows",
        "The distinct combinations of four text columns.",
        "telemetry",
        parquet("events"),
        steps="""
            dimensions: {select: [tenant, service, metric, version]}
            combinations: {distinct: {}}
        """,
        outputs=[Output("combinations", "select distinct tenant, service, metric, version from events")],
    ),
    Workload(
        "text_sort",
        "All events, sorted by two text keys and the time.",
        "telemetry",
        parquet("events"),
        steps="sorted: {sort: [host, metric, ts]}",
        outputs=[Output("sorted", "select * from events order by host, metric, ts", ["host", "metric", "ts"])],
    ),
    Workload(
        "time_buckets",
        "Totals for each tenant and five minutes.",
        "telemetry",
        parquet("events"),
        steps="""
            buckets:
              aggregate:
                by: ["date_bin(interval '5 minutes', ts) as bucket", tenant]
                values: {events: count(*), total: sum(value), peak: max(value)}
        """,
        outputs=[
            Output(
                "buckets",
                """select time_bucket(interval '5 minutes', ts) as bucket, tenant,
                          count(*) as events, sum(value) as total, max(value) as peak
                   from events group by 1, 2""",
            )
        ],
        polars=lambda pl, events: events.group_by(pl.col("ts").dt.truncate("5m").alias("bucket"), "tenant").agg(
            events=pl.len(), total=pl.col("value").sum(), peak=pl.col("value").max()
        ),
    ),
    Workload(
        "parse_dates",
        "Times parsed from a web server's spelling in CSV, and hourly figures of a column with nulls.",
        "telemetry",
        [Table("log", "log.csv", {"logged": "text", "service": "text", "value": "bigint"})],
        steps="""
            timed:
              derive:
                ts: strptime(logged, '%d/%b/%Y:%H:%M:%S')
            hourly:
              aggregate:
                by: ["date_trunc('hour', ts) as hour", service]
                values: {events: count(*), measured: count(value), mean: avg(value)}
        """,
        outputs=[
            Output(
                "hourly",
                """select date_trunc('hour', strptime(logged, '%d/%b/%Y:%H:%M:%S')) as hour, service,
                          count(*) as events, count(value) as measured, avg(value) as mean
                   from log group by 1, 2""",
            )
        ],
        polars=lambda pl, log: log.group_by(
            pl.col("logged").str.to_datetime("%d/%b/%Y:%H:%M:%S").dt.truncate("1h").alias("hour"), "service"
        ).agg(events=pl.len(), measured=pl.col("value").count(), mean=pl.col("value").mean()),
    ),
    Workload(
        "gaps",
        "How often each host was silent for half an hour, with `lag` in `sql`.",
        "telemetry",
        parquet("events"),
        steps=sql_step("outages", parquet("events"), OUTAGES),
        outputs=[Output("outages", OUTAGES)],
        polars=lambda pl, events: (
            events.group_by("host")
            .agg(outages=(pl.col("ts").sort().diff() > pl.duration(minutes=30)).sum())
            .filter(pl.col("outages") > 0)
        ),
    ),
    Workload(
        "small_files",
        "1,000 small Parquet files into one.",
        "telemetry",
        [Table("events", "small/*.parquet")],
        steps="",
        outputs=[Output("events", "select * from events", ["ts", "host"])],
    ),
    Workload(
        "gzip_files",
        "100 files of gzipped CSV into one of Parquet.",
        "telemetry",
        [Table("events", "gzip/*.csv.gz", EVENTS)],
        steps="",
        outputs=[Output("events", "select * from events", ["ts", "host"])],
    ),
]
