{{- $data := merge (dict "sidegate.yaml" (include "sidegate.configText" $)) $.Values.files }}
{{- if not (kindIs "invalid" .Values.pins) }}{{ $_ := set $data "sidegate.pins.json" .Values.pins }}{{ end }}
{{- range list "sidecar" "gateway" "console" }}
{{- $_ := set $data (print . ".overrides.yaml") (print (include "sidegate.overrides" (list $ .)) "\n") }}
{{- end }}
{{- /* Each namespace gets a copy, because a pod can mount only what is in its own. */}}
{{- range $namespace := append (include "sidegate.namespaces" . | fromJsonArray) .Release.Namespace | uniq }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sidegate.name" $ }}-config
  namespace: {{ quote $namespace }}
  labels: {{- include "sidegate.labels" $ | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- if not $.Values.policy.configMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sidegate.name" $ }}-policy
  namespace: {{ quote $namespace }}
  labels: {{- include "sidegate.labels" $ | nindent 4 }}
data: {{- toYaml $.Values.policy.files | nindent 2 }}
{{- else if $.Values.policy.files }}
{{- fail "set policy.files or policy.configMap, not both" }}
{{- end }}
{{- end }}
