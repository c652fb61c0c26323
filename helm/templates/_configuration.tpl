{{- define "sidegate.configText" -}}
{{- $given := .Values.config | default (.Files.Get "files/sidegate.yaml") -}}
{{- if kindIs "string" $given }}{{ trimPrefix "\ufeff" $given }}{{ else }}{{ toYaml $given }}{{ end -}}
{{- end }}

{{/* As JSON. The sidecar reads the text itself, since Helm takes `007` for a number and `no` for false. */}}
{{- define "sidegate.config" -}}
{{- $config := include "sidegate.configText" . | fromYaml -}}
{{- if hasKey $config "Error" }}{{ fail (print "config is not valid YAML; run `sidegate check` on it: " $config.Error) }}{{ end -}}
{{- if not (and (kindIs "map" $config.upstreams) (kindIs "map" $config.agents)) -}}
{{- fail "config needs `upstreams` and `agents`. Give the file itself, with --set-file config=sidegate.yaml" -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{/* The port of each upstream that has one of its own, as JSON. */}}
{{- define "sidegate.ownPorts" -}}
{{- $ports := dict -}}
{{- range $name, $upstream := (include "sidegate.config" . | fromJson).upstreams -}}
{{- if hasKey $upstream "listen" -}}
{{- $port := toString $upstream.listen | splitList ":" | last | atoi -}}
{{- if lt $port 1024 }}{{ fail (printf "upstreams.%s.listen needs a fixed port from 1024 up" $name) }}{{ end -}}
{{- $_ := set $ports $name $port -}}
{{- end -}}
{{- end -}}
{{- toJson $ports -}}
{{- end }}

{{/* What a pod changes in the configuration. Takes the context, and sidecar, gateway or console. */}}
{{- define "sidegate.overrides" -}}
{{- $root := first . }}{{ $role := last . }}{{ $values := $root.Values -}}
{{- $config := include "sidegate.config" $root | fromJson -}}
{{- $host := ternary $values.bindHost "127.0.0.1" (eq $role "gateway") -}}
{{- $admin := dict "listen" (printf "%s:%v" $values.bindHost $values.ports.admin) -}}
{{- $state := dict "dir" "/var/lib/sidegate" -}}
{{- $audit := dict "dir" "/var/lib/sidegate/audit" -}}
{{- $all := dict "listen" (printf "%s:%v" $host $values.ports.data) "default_agent" nil "admin" $admin "state" $state "audit" $audit -}}

{{- if not (get ($config.admin | default dict) "token") }}{{ $_ := set $admin "token" "${SIDEGATE_ADMIN_TOKEN:-}" }}{{ end -}}
{{- with $values.redis.url }}{{ $_ := set $state "redis" . }}{{ end -}}
{{- if and (eq $role "gateway") (not (hasKey $config "drain_delay")) }}{{ $_ := set $all "drain_delay" "5s" }}{{ end -}}

{{- $ownAudit := $config.audit | default dict -}}
{{- if and (include "sidegate.hasConsole" $root) (not $ownAudit.stream) -}}
{{- $_ := set $audit "stream" true -}}
{{- else if not (or $ownAudit.stream (hasKey $ownAudit "stdout")) -}}
{{- $_ := set $audit "stdout" true -}}
{{- end -}}
{{- if and (ne $role "console") (or $audit.stream $audit.stdout $ownAudit.stream $ownAudit.stdout) -}}
{{- $_ := set $audit "retention" $values.podAuditRetention -}}
{{- end -}}

{{- $policy := $config.policy | default dict }}{{ $hasRules := or $values.policy.files $values.policy.configMap -}}
{{- if $values.opa.url -}}
{{- if $hasRules }}{{ fail "an OPA server loads its own rules; set opa.url or policy, not both" }}{{ end -}}
{{- $_ := set $all "policy" (dict "opa" $values.opa.url "dir" nil "bundle" nil) -}}
{{- else if $policy.bundle -}}
{{- if not $values.policy.configMap }}{{ fail "the configuration has policy.bundle; put that file in a ConfigMap, and name it in policy.configMap" }}{{ end -}}
{{- $_ := set $all "policy" (dict "bundle" (print "/etc/sidegate/policy/" (base $policy.bundle))) -}}
{{- else if $hasRules -}}
{{- $_ := set $all "policy" (dict "dir" "/etc/sidegate/policy") -}}
{{- else if $policy.dir -}}
{{- fail "the configuration has policy.dir, so its rules would be lost; give them in policy.files or policy.configMap" -}}
{{- end -}}

{{- $upstreams := dict -}}
{{- range $name, $port := include "sidegate.ownPorts" $root | fromJson -}}
{{- $_ := set $upstreams $name (dict "listen" (printf "%s:%v" $host $port)) -}}
{{- end -}}
{{- with $upstreams }}{{ $_ := set $all "upstreams" . }}{{ end -}}
{{- toYaml $all -}}
{{- end }}

{{- define "sidegate.hasRedis" -}}
{{- $state := (include "sidegate.config" . | fromJson).state | default dict -}}
{{- if or .Values.redis.url $state.redis }}true{{ end -}}
{{- end }}
