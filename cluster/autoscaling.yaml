# ray up cluster/autoscaling.yaml, from the repository's root.
# Tables and models go on S3, so give every node's instance profile access to the bucket: see docs/clusters.md.
cluster_name: raysys
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: raysys
  run_options:
    - --env RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=raysys.serving.proxy.middlewares

head_node_type: head

available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: r7a.4xlarge
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.2xlarge
      BlockDeviceMappings: *disk

file_mounts:
  ~/raysys: .
rsync_filter: [.gitignore]

setup_commands:
  - pip install ~/raysys

head_start_ray_commands:
  - ray stop
  - RAY_USAGE_STATS_REPORT_URL=disabled ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
