{{- define "sidegate.policyApi" -}}
{{- $served := list }}{{ $group := "admissionregistration.k8s.io" -}}
{{- range list "v1" "v1beta1" "v1alpha1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "%s/%s/MutatingAdmissionPolicy" $group .) -}}
{{- $served = append $served (printf "%s/%s" $group .) -}}
{{- end -}}
{{- end -}}
{{- if or .Values.injection.apiVersion $served -}}
{{- .Values.injection.apiVersion | default (first $served) -}}
{{- else if .Capabilities.APIVersions.Has "v1/Pod" -}}
{{- fail "this cluster has no MutatingAdmissionPolicy. Set injection.enabled=false, and use `sidegate inject` or the named templates" -}}
{{- else -}}
{{- /* There is no cluster to ask, as under `helm template`. */ -}}
{{- $group }}/{{ ternary "v1" "v1beta1" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- end }}

{{/* Returns any value as a CEL literal. Without dyn(), all members of a list or a map must have one type. */}}
{{- define "sidegate.cel" -}}
{{- $members := list -}}
{{- if kindIs "map" . -}}
{{- range $key, $value := . }}{{ $members = append $members (printf "%s: %s" (toJson $key) (include "sidegate.cel" $value)) }}{{ end -}}
dyn({{ printf "{%s}" (join ", " $members) }})
{{- else if kindIs "slice" . -}}
{{- range . }}{{ $members = append $members (include "sidegate.cel" .) }}{{ end -}}
dyn([{{ join ", " $members }}])
{{- else -}}
dyn({{ toJson . }})
{{- end -}}
{{- end }}

{{/* Returns what both policies and their bindings share. Cluster-wide names must differ between namespaces. */}}
{{- define "sidegate.policyMetadata" -}}
name: {{ include "sidegate.name" . }}.{{ .Release.Namespace }}
labels: {{- include "sidegate.labels" . | nindent 2 }}
{{- end }}

{{- define "sidegate.labelledPods" -}}
objectSelector:
  matchExpressions: [{key: sidegate/agent, operator: Exists}]
resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}
