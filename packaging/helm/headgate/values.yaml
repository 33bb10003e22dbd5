# Build the image from packaging/Containerfile, and push it where the cluster can pull it.
image:
  repository: headgate
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# headgate.yaml, for all pods. The chart adds the listeners, the store and the secrets' paths.
config: {}

# Files in the format of envoyproxy/ratelimit, by name, or a ConfigMap that has them. A change needs
# no new pods.
envoyRules:
  files: {}
  existingConfigMap: ""

# With a URL, pods share counters, keys and bans. Without, one pod keeps them on a volume.
redis:
  url: ""
  passwordSecret: ""  # a Secret with the key "password"

tokenSecret: ""  # a Secret with the key "token", which callers must then send
tlsSecret: ""  # a kubernetes.io/tls Secret, for the HTTP and gRPC ports
extraSecrets: []  # each is mounted at /etc/headgate/secrets/NAME, for config to name

decisions:
  enabled: true
  replicas: null  # 2 with Redis, else 1
  threads: 2
  ipv6: false  # true where IPv6 is the cluster's first family
  # Calls are answered this long after SIGTERM, while gateways learn that the pod is leaving.
  drainSeconds: 10
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  persistence:  # without Redis
    size: 2Gi
    storageClass: null
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  httpPort: 7429
  grpcPort: 7430

# Whoever reaches the API can spend any allowance. Only pods of this namespace and these peers may.
networkPolicy:
  enabled: true
  from: []

edge:
  enabled: false
  interfaces: []
  config: {}  # the edge section of headgate.yaml
  # On the node's own network. For a ServiceMonitor use "0.0.0.0", and keep the port from the
  # internet.
  metricsAddress: 127.0.0.1
  metricsPort: 9429
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  extraVolumes: []  # for lists, or for ASN and country data
  extraVolumeMounts: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
