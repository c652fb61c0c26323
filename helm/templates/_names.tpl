{{- define "sidegate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sidegate" .Release.Name) (contains "sidegate" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "sidegate.labels" -}}
app.kubernetes.io/name: sidegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Returns the labels that select a component's pods. Takes the context and the component. */}}
{{- define "sidegate.selector" -}}
{{ include "sidegate.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Returns the name, namespace and labels of a component's objects. Takes the context and the component. */}}
{{- define "sidegate.metadata" -}}
name: {{ include "sidegate.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "sidegate.selector" . | nindent 2 }}
{{- end }}

{{- define "sidegate.namespaces" -}}
{{- .Values.namespaces | default (list .Release.Namespace) | toJson -}}
{{- end }}

{{/* Returns "true" or nothing. Takes a switch that may be `auto`, and the value that `auto` stands for. */}}
{{- define "sidegate.isOn" -}}
{{- if ternary (last .) (first .) (eq (toString (first .)) "auto") }}true{{ end -}}
{{- end }}

{{- define "sidegate.hasConsole" -}}
{{- include "sidegate.isOn" (list .Values.console.enabled .Values.gateway.enabled) -}}
{{- end }}
