image:
  # Build it from the Dockerfile, and push it to a registry of your own.
  repository: sidegate
  # Empty for the chart's appVersion. A digest goes after it: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which each namespace needs.
  pullSecrets: []

# Your sidegate.yaml, as it is: --set-file config=sidegate.yaml. It may also be written here as values.
# Without it there are the three providers, and one agent, `default`, that has every model and tool.
config:
# Other files that the configuration names, by name: a shadow candidate, a WSDL, a certificate authority.
files: {}

policy:
  # Your Rego, and its data.json or data.yaml, by name: --set-file 'policy.files.refunds\.rego=refunds.rego'
  files: {}
  # Or a ConfigMap of your own that holds them.
  configMap: ""

# A Secret of your own in each namespace. ${NAME} in the configuration reads its key NAME.
secretName: sidegate

# Where labelled pods may run. Each gets the ConfigMaps. Empty for the release's own.
namespaces: []

redis:
  # Shares limits, budgets and approvals. With a password in it, write ${REDIS_URL} and use the Secret.
  url: ""
opa:
  # An OPA server, in place of the embedded engine.
  url: ""

# For each of Sidegate's containers, such as OTEL_EXPORTER_OTLP_ENDPOINT or HTTPS_PROXY.
env: []
ports:
  data: 7070
  admin: 7071
# Where other pods and the kubelet reach a port. On an IPv6 cluster, "[::]".
bindHost: 0.0.0.0
# How long a pod keeps its own copy of the audit log, once that has been shipped.
podAuditRetention: 2d

injection:
  enabled: true
  # Of MutatingAdmissionPolicy. Empty for the newest that the cluster serves.
  apiVersion: ""

sidecar:
  resources:
    requests: {cpu: 100m, memory: 160Mi}
    limits: {memory: 512Mi}

gateway:
  enabled: false
  # Processes in each pod. More than one need Redis, and each takes up to a core and its own memory.
  workers: 1
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling:
    minReplicas: 2
    maxReplicas: 10
    # Of the CPU request, in percent.
    targetUtilization: 70
  # More than drain_delay and drain together, and 6 s for the audit log and the spans.
  terminationGracePeriodSeconds: 40
  # More of the pod's spec, for the gateway and the console: nodeSelector, tolerations, affinity.
  podSpec: {}

# The audit collector and the fleet's console, in one pod. They need Redis.
console:
  # `auto` runs them with the gateway.
  enabled: auto
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  storage:
    size: 20Gi
    className: ""

monitoring:
  # `auto` makes each if the cluster has the Prometheus Operator's kind.
  podMonitor: auto
  alerts: auto
  # By which your Prometheus selects those two.
  labels: {}
  # A ConfigMap that Grafana's dashboard sidecar loads.
  dashboards: true
  dashboardLabels: {grafana_dashboard: "1"}

networkPolicy:
  # For the gateway and the console. Each list holds a NetworkPolicy's peers.
  enabled: true
  # Who may reach the admin ports: Prometheus, and whatever serves the console to people.
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Who may call the gateway. Empty for anybody; each call still needs an agent's key.
  gatewayFrom: []
  # Policies add up, so for the products' pods it matters what they have already.
  #   none      make no policy
  #   isolated  they have policies: also let `adminFrom` reach the admin port
  #   open      they have none: keep every port open, but the admin port for `adminFrom` alone
  products: none
