{{- $settings := .Values.networkPolicy }}{{ $port := int .Values.ports.admin }}
{{- $admin := dict "from" $settings.adminFrom "ports" (list (dict "port" $port)) }}
{{- $runs := dict "gateway" .Values.gateway.enabled "console" (include "sidegate.hasConsole" .) }}
{{- range $component, $isOn := $runs }}
{{- if and $settings.enabled $isOn }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sidegate.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sidegate.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - {{ toJson $admin }}
    {{- if eq $component "gateway" }}
    - ports:
        - port: {{ $.Values.ports.data }}
        {{- range include "sidegate.ownPorts" $ | fromJson }}
        - port: {{ . }}
        {{- end }}
      {{- with $settings.gatewayFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- if ne $settings.products "none" }}
{{- range include "sidegate.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sidegate.name" $ }}-products
  namespace: {{ quote . }}
  labels: {{- include "sidegate.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: sidegate/agent, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - {{ toJson $admin }}
    {{- if eq $settings.products "open" }}
    - ports:
        - {protocol: TCP, port: 1, endPort: {{ sub $port 1 }}}
        - {protocol: TCP, port: {{ add $port 1 }}, endPort: 65535}
        - {protocol: UDP}
        - {protocol: SCTP}
    {{- end }}
{{- end }}
{{- end }}
