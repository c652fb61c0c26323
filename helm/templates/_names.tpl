{{- define "sidegate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sidegate" .Release.Name) (contains "sidegate" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "sidegate.labels" -}}
app.kubernetes.io/name: sidegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the context and a component. */}}
{{- define "sidegate.selector" -}}
{{ include "sidegate.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the context and a component. */}}
{{- define "sidegate.metadata" -}}
name: {{ include "sidegate.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "sidegate.selector" . | nindent 2 }}
{{- end }}

{{- define "sidegate.namespaces" -}}
{{- .Values.namespaces | default (list .Release.Namespace) | toJson -}}
{{- end }}

{{/* Takes a value that may be `auto`, and what that means. Gives nothing for false. */}}
{{- define "sidegate.isOn" -}}
{{- if ternary (last .) (first .) (eq (toString (first .)) "auto") }}true{{ end -}}
{{- end }}

{{- define "sidegate.hasConsole" -}}
{{- include "sidegate.isOn" (list .Values.console.enabled .Values.gateway.enabled) -}}
{{- end }}
