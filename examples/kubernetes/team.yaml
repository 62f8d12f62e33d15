# The mesh comes from COTAL_SERVERS and COTAL_SPACE in statefulset.yaml.
replicas: 3 # Each stream is kept on all three NATS nodes.
defaults:
  # model: anthropic/claude-sonnet-4-6
  cwd: /work
  sleep-after: 10m
  max-cost: 5
seats:
  - name: builder
    role: builder
    count: 2
