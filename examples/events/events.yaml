# Loads 100 made-up events for each second of the run's interval. Each load is written quickly, as one `dynamic`
# segment. The stored policy gets a job of its own, which turns each older chunk into `range`.
#
#   anabranch job add events examples/events/events.yaml --schedule 30s
#   anabranch serve
#
# A chunk is an hour. To have an older one at once, which is compacted within 5 minutes:
#
#   anabranch job backfill events --from 2026-03-01T10:00:00Z --to 2026-03-01T10:05:00Z
steps:
  events:
    sql: |
      select to_timestamp_millis(value) as ts,
             'tenant-' || (value % 23) as tenant,
             value * 7919 % 997 as latency
      from range(to_unixtime($run_start) * 1000, to_unixtime($run_end) * 1000, 10)
  load:
    write:
      table: lake/events
      time: {column: ts, chunk: hour}
      layout: {scheme: dynamic}
      compaction:
        layout: {scheme: range, by: [tenant]}
        skip_recent: 1m
