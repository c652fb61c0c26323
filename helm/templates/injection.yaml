{{- if .Values.injection.enabled }}
{{- $api := include "sidegate.policyApi" . }}
{{- $name := (include "sidegate.policyMetadata" . | fromYaml).name }}
{{- $namespaces := include "sidegate.namespaces" . | fromJsonArray }}
{{- $agents := keys (include "sidegate.config" . | fromJson).agents | sortAlpha }}
{{- $env := include "sidegate.env" . | fromYamlArray }}
{{- $defaults := include "sidegate.defaultVariables" . | fromYaml | keys | sortAlpha }}
{{- /* A list of names costs far less of CEL's budget than a search through `variables.env`. */}}
{{- $replaced := list }}
{{- range $env }}{{ if not (has .name $defaults) }}{{ $replaced = append $replaced .name }}{{ end }}{{ end }}
{{- $hasSidecar := "object.spec.?initContainers.orValue([]).exists(c, c.name == 'sidegate')" }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata: {{- include "sidegate.policyMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    {{- include "sidegate.labelledPods" . | nindent 4 }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
  matchConditions:
    - name: has-no-sidecar
      expression: {{ print "!" $hasSidecar | quote }}
    - name: names-an-agent
      expression: {{ print "object.metadata.labels['sidegate/agent'] in " (toJson $agents) | toJson }}
  variables:
    - name: env
      expression: {{ include "sidegate.cel" $env | toJson }}
  mutations:
    {{- /* Sidegate's variables go first, so that the product's own values can refer to them. */}}
    {{- range list "containers" "initContainers" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?{{ . }}.orValue([]).transformList(i, c, JSONPatch{
            op: "add",
            path: "/spec/{{ . }}/" + string(i) + "/env",
            value: variables.env.filter(e, !(e.name in {{ toJson $defaults }} && c.?env.orValue([]).exists(own, own.name == e.name)))
              + c.?env.orValue([]).filter(own, !(own.name in {{ toJson $replaced }}))
          })
    {{- end }}
    {{- range $list, $template := dict "initContainers" "sidegate.sidecar" "volumes" "sidegate.volumes" "imagePullSecrets" "sidegate.pullSecrets" }}
    {{- with include $template $ | fromYamlArray }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.{{ $list }}) ? [] : [JSONPatch{op: "add", path: "/spec/{{ $list }}", value: []}])
          + {{ include "sidegate.cel" . }}
          {{- if eq $list "imagePullSecrets" }}
            .filter(ours, !object.spec.?imagePullSecrets.orValue([]).exists(own, own.name == ours.name))
          {{- end }}
            .transformList(i, item, JSONPatch{op: "add", path: "/spec/{{ $list }}/" + string(i), value: item})
    {{- end }}
    {{- end }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "sidegate.policyMetadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
---
{{- /* A labelled pod that got no sidecar would only look governed, so one outside `namespaces` is rejected. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "sidegate.policyMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints: {{- include "sidegate.labelledPods" . | nindent 4 }}
  validations:
    - expression: {{ printf "%s || request.namespace in %s" $hasSidecar (toJson $namespaces) | toJson }}
      message: >-
        This pod has the label sidegate/agent, and got no sidecar: Sidegate is not set up in its namespace, or the Helm
        release that serves that has no such agent. Correct the label, or add the namespace to one release's `namespaces`.
    - expression: {{ quote $hasSidecar }}
      message: {{ printf "The label sidegate/agent names no agent of Sidegate's configuration. Choose from: %s." (join ", " $agents) | toJson }}
    - expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?shareProcessNamespace.orValue(false)
      message: >-
        With hostNetwork, anything on the node could call as this pod's agent, and with hostPID or shareProcessNamespace
        the product could read the sidecar's keys. Turn that off, or use Sidegate's gateway.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "sidegate.policyMetadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
