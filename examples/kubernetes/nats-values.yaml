# For NATS's own chart, version 1 or later: helm install nats nats/nats --values nats-values.yaml
config:
  cluster:
    enabled: true
    replicas: 3
  jetstream:
    enabled: true
    fileStore:
      pvc:
        size: 10Gi
    # Presence is kept in memory, and the chart allows none by default.
    memoryStore:
      enabled: true
      maxSize: 256Mi
    merge:
      sync_interval: always
      limits:
        default_max_consumers: -1 # Each seat has a consumer. This setting needs nats-server 2.15.
  merge:
    authorization:
      token: << $TOKEN >>
container:
  image:
    tag: 2.15.1-alpine
  env:
    TOKEN:
      valueFrom:
        secretKeyRef:
          name: nats-auth
          key: token
podTemplate:
  topologySpreadConstraints:
    kubernetes.io/hostname:
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
