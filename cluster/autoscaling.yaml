# ray up cluster/autoscaling.yaml, from the repository's root, on a machine that reaches the VPC's private addresses.
# Create the instance profiles `raysys-head` and `raysys-worker` first: see docs/clusters.md.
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
  image: rayproject/ray:2.61.0-py314-cu130
  container_name: raysys
  run_options:
    - --env RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=raysys.serving.proxy.middlewares

head_node_type: head

available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.2xlarge
      # Ray's default machine image has a driver that is too old for CUDA 13, which PyPI's torch is built for.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: raysys-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: r7a.4xlarge
      ImageId: *image
      IamInstanceProfile: &worker {Name: raysys-worker}  # by default a worker has none, and so no access to S3
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      IamInstanceProfile: *worker
      BlockDeviceMappings: *disk

file_mounts:
  ~/raysys: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]

setup_commands:
  # The autoscaler's boto3 and the S3 client each pin botocore, so pip must choose them together.
  - pip install ~/raysys boto3

head_start_ray_commands:
  - ray stop
  # A job starts in the head's folder, where it must find jobs/.
  - >-
    ulimit -n 65536; cd ~/raysys && RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
