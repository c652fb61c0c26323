{{- /* The console runs apart from the gateway's replicas, because a fleet has one collector and one folder. */}}
{{- if include "sidegate.hasConsole" . }}
{{- $it := list . "console" }}
{{- if not (include "sidegate.hasRedis" .) }}
{{- fail "the audit collector and the fleet's console need Redis; set redis.url, or console.enabled=false" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "sidegate.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sidegate.selector" $it | nindent 8 }}
      annotations: {kubectl.kubernetes.io/default-container: sidegate}
    spec:
      {{- include "sidegate.ownPod" . | nindent 6 }}
      containers:
        - {{ include "sidegate.server" $it | indent 10 | trim }}
        - name: collector
          args: [audit, collect, --config=sidegate.yaml]
          {{- include "sidegate.container" $it | nindent 10 }}
      volumes:
        {{- range include "sidegate.volumes" . | fromYamlArray }}
        {{- if ne .name "sidegate-state" }}{{ toYaml (list .) | nindent 8 }}{{ end }}
        {{- end }}
        - name: sidegate-state
          persistentVolumeClaim: {claimName: {{ include "sidegate.name" . }}-console}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sidegate.metadata" $it | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.console.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.console.storage.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "sidegate.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "sidegate.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ports.admin }}}
{{- end }}
