# python cluster/local.py --autoscaling
# Ray's real autoscaler, with nodes that are processes on this machine. The head has no CPU to give.
cluster_name: raysys-local
max_workers: 2
idle_timeout_minutes: 0.25

provider:
  type: external
  module: ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider
  use_node_id_as_ip: true
  disable_node_updaters: true
  disable_launch_config_check: true
  launch_multiple: true
  head_node_id: fffffffffffffffffffffffffffffffffffffffffffffffffff00000

head_node_type: ray.head.default

available_node_types:
  ray.head.default:
    max_workers: 0
    resources: {CPU: 0}
    node_config: {}
  cpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 1, object_store_memory: 500000000}
    node_config: {}

auth: {}
file_mounts: {}
cluster_synced_files: []
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands: []
worker_start_ray_commands: []
upscaling_speed: 1.0
