# RAYSYS_MODEL=/path/to/model serve run serve_configs/local.yaml
# Start Ray first, as docs/clusters.md shows. Without RAYSYS_MODEL or `args.model`, the model is ./model.
http_options:
  host: 127.0.0.1
  port: 8000

logging_config:
  log_level: WARNING
  enable_access_log: false

applications:
  - name: raysys
    import_path: raysys.serving.app:build
    args:
      shards: 2
