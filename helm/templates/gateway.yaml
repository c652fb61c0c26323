{{- if .Values.gateway.enabled }}
{{- $it := list . "gateway" }}{{ $scale := .Values.gateway.autoscaling }}
{{- if and (gt (int .Values.gateway.workers) 1) (not (include "sidegate.hasRedis" .)) }}
{{- fail "each of the gateway's workers would have its own limits and budgets; set redis.url" }}
{{- end }}
{{- if and (gt (int $scale.maxReplicas) 1) (not (include "sidegate.hasRedis" .)) }}
{{- fail "each of the gateway's replicas would have its own limits, budgets and approvals; set redis.url" }}
{{- end }}
{{- if gt (int $scale.minReplicas) (int $scale.maxReplicas) }}
{{- fail "gateway.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sidegate.selector" $it | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "sidegate.selector" $it | nindent 8 }}
    spec:
      {{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
      {{- $_ := set $spread "labelSelector" (dict "matchLabels" (include "sidegate.selector" $it | fromYaml)) }}
      {{- merge (include "sidegate.ownPod" . | fromYaml) (dict "topologySpreadConstraints" (list $spread)) | toYaml | nindent 6 }}
      containers:
        - {{ include "sidegate.server" $it | indent 10 | trim }}
      volumes: {{- include "sidegate.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "sidegate.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ports.data }}}
    {{- range include "sidegate.ownPorts" . | fromJson }}
    - {name: http-{{ . }}, port: {{ . }}}
    {{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "sidegate.name" . }}-gateway}
  minReplicas: {{ $scale.minReplicas }}
  maxReplicas: {{ $scale.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scale.targetUtilization }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sidegate.selector" $it | nindent 6 }}
{{- end }}
