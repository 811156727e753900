# The same file serves every machine. Flags and environment variables override it.

# Make it once with `anabranch cluster key`, and copy it to each machine, for the user `anabranch` and with mode 600.
key: /etc/anabranch/cluster.key
scheduler:
  listen: 0.0.0.0:50050
executor:
  scheduler: scheduler.example.com:50050
  listen: 0.0.0.0:50051
  memory: 32GB
  work_dir: /var/cache/anabranch
