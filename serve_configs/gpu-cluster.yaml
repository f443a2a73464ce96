# serve deploy serve_configs/gpu-cluster.yaml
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
      shards: 2
      replicas: 2
      max_replicas: 4
      cpus: 2
      gpus: 0.5
