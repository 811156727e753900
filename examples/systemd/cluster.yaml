# The same file serves every machine. Flags and environment variables override it.
trusted_network: true
scheduler:
  listen: 0.0.0.0:50050
executor:
  scheduler: scheduler.example.com:50050
  listen: 0.0.0.0:50051
  memory: 32GB
  work_dir: /var/cache/anabranch
