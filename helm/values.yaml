image:
  # The Sidegate image. Build it from the Dockerfile, and push it to a registry of your own.
  repository: sidegate
  # The image's tag. If empty, it is the chart's appVersion. A digest goes after it: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # The names of image pull Secrets. They must exist in each namespace.
  pullSecrets: []

# Your sidegate.yaml. Pass it with --set-file config=sidegate.yaml, or write it here as values.
# The default has the three providers, and one agent, `default`, that has every model and tool.
config:
# Other files that the configuration refers to, by file name, such as a shadow candidate, a WSDL or a CA.
files: {}
# The text of the pin file that `sidegate tools pin` writes: --set-file pins=sidegate.pins.json
pins: null

policy:
  # Your Rego files, and their data.json or data.yaml, by file name:
  # --set-file 'policy.files.refunds\.rego=refunds.rego'
  files: {}
  # The name of a ConfigMap of your own that holds those files, in place of `files`.
  configMap: ""

# The name of a Secret that you create in each namespace. ${NAME} in the configuration reads its key NAME.
# Its key SIDEGATE_STATE_KEY encrypts the stored state, unless the configuration sets state.key.
secretName: sidegate

# The namespaces in which labelled pods may run. Each gets the ConfigMaps. The default is the release's own.
namespaces: []

redis:
  # The Redis through which sidecars share limits, budgets and approvals.
  # If the URL has a password, write ${REDIS_URL} here and put the URL in the Secret.
  url: ""
opa:
  # The URL of an OPA server to use in place of the embedded engine.
  url: ""

# Environment variables for each of Sidegate's containers, such as OTEL_EXPORTER_OTLP_ENDPOINT or HTTPS_PROXY.
env: []
# The audience of a service account token that a cloud exchanges for credentials, such as sts.amazonaws.com.
# The sidecar and the gateway get the token at /var/run/sidegate/token. The product's containers do not.
identityAudience: ""
ports:
  data: 7070
  admin: 7071
# The address to bind the ports that other pods and the kubelet use. On an IPv6 cluster, set "[::]".
bindHost: 0.0.0.0
# How long a pod keeps its own copy of the audit log, once that has been shipped.
podAuditRetention: 2d

injection:
  enabled: true
  # The API version of MutatingAdmissionPolicy. If empty, it is the newest that the cluster serves.
  apiVersion: ""

sidecar:
  resources:
    requests: {cpu: 100m, memory: 160Mi}
    limits: {memory: 512Mi}

gateway:
  enabled: false
  # The number of processes in each pod. More than one requires Redis.
  # Each takes up to a core and its own memory.
  workers: 1
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling:
    minReplicas: 2
    maxReplicas: 10
    # The target CPU use, as a percentage of the CPU request.
    targetUtilization: 70
  # This must exceed drain_delay plus drain, plus 6 s to flush the audit log and the spans.
  terminationGracePeriodSeconds: 40
  # Extra pod spec fields for the gateway and the console, such as nodeSelector, tolerations and affinity.
  podSpec: {}

# The audit collector and the fleet's console, in one pod. They need Redis.
console:
  # `auto` runs them whenever the gateway is enabled.
  enabled: auto
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  storage:
    size: 20Gi
    className: ""

monitoring:
  # `auto` creates the PodMonitor, or the alert rules, if the cluster has that Prometheus Operator kind.
  podMonitor: auto
  alerts: auto
  # The labels by which your Prometheus selects the PodMonitor and the alert rules.
  labels: {}
  # Whether to create a ConfigMap of dashboards, which Grafana's dashboard sidecar loads.
  dashboards: true
  dashboardLabels: {grafana_dashboard: "1"}

networkPolicy:
  # Whether the gateway and the console get a NetworkPolicy. Each list below holds NetworkPolicy peers.
  enabled: true
  # Who may reach the admin ports: Prometheus, and whatever serves the console to people.
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Who may call the gateway. If empty, anybody may, and each call still needs an agent's key.
  gatewayFrom: []
  # The policy for the products' pods. NetworkPolicies add up, so choose by what those pods already have.
  #   none      make no policy
  #   isolated  they have policies: also let `adminFrom` reach the admin port
  #   open      they have none: keep every port open, but the admin port for `adminFrom` alone
  products: none
