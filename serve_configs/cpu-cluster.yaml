# serve deploy serve_configs/cpu-cluster.yaml
# Every node needs RAYSYS_DATABASE (PostgreSQL), and RAYSYS_READ_KEYS or RAYSYS_WRITE_KEYS: see docs/clusters.md.
http_options:
  host: 0.0.0.0
  port: 8000

logging_config:
  log_level: WARNING
  enable_access_log: false

applications:
  - name: raysys
    import_path: raysys.serving.app:build
    args:
      model: s3://shop/model
      shards: 4
      replicas: 2
      max_replicas: 8
      cpus: 4
