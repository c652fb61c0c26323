{{- $settings := .Values.monitoring }}{{ $served := .Capabilities.APIVersions }}
{{- if include "sidegate.isOn" (list $settings.podMonitor ($served.Has "monitoring.coreos.com/v1/PodMonitor")) }}
{{- range list "sidecars" "own" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "sidegate.metadata" (list $ .) | nindent 2 }}
    {{- with $settings.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- if eq . "sidecars" }}
  namespaceSelector:
    matchNames: {{ include "sidegate.namespaces" $ }}
  selector:
    matchExpressions: [{key: sidegate/agent, operator: Exists}]
  {{- else }}
  selector:
    matchLabels: {{- include "sidegate.labels" $ | nindent 6 }}
  {{- end }}
  podMetricsEndpoints:
    - port: sidegate-admin
      relabelings: [{action: replace, targetLabel: job, replacement: sidegate}]
{{- end }}
{{- end }}
{{- if include "sidegate.isOn" (list $settings.alerts ($served.Has "monitoring.coreos.com/v1/PrometheusRule")) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sidegate.metadata" (list . "alerts") | nindent 2 }}
    {{- with $settings.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "alerts/rules.yaml" | nindent 2 }}
{{- end }}
{{- if $settings.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidegate.metadata" (list . "dashboards") | nindent 2 }}
    {{- with $settings.dashboardLabels }}{{ toYaml . | nindent 4 }}{{ end }}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
