# kubectl apply -f cluster/rayjob.yaml, with KubeRay 1.6 or later.
# The secret `raysys` holds the object store's AWS_* variables. Set the image to the one built from cluster/Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysys-train
spec:
  entrypoint: >-
    python jobs/train.py --interactions s3://shop/log --items s3://shop/items.parquet --out s3://shop/model
    --set train.workers=4
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # Ray does not start without a token; KubeRay makes one, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray
              image: &image raysys:0.1.0
              env:
                - name: RAYSYS_NODE_TYPES  # what the groups below can grow to
                  value: |
                    cpu: {max_workers: 16, resources: {CPU: 16}}
                    gpu: {max_workers: 8, resources: {CPU: 8, GPU: 1}}
              envFrom: &secrets
                - secretRef: {name: raysys}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "16", memory: 64Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
