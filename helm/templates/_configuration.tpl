{{- define "sidegate.configText" -}}
{{- /* An empty `config` must not fall back to the default file, which allows everything. */ -}}
{{- $given := ternary (.Files.Get "files/sidegate.yaml") .Values.config (kindIs "invalid" .Values.config) -}}
{{- if contains "\x00" (toString $given) }}{{ fail "config is not UTF-8 text; save the file as UTF-8" }}{{ end -}}
{{- if kindIs "string" $given }}{{ trimPrefix "\ufeff" $given }}{{ else }}{{ toYaml $given }}{{ end -}}
{{- end }}

{{/* Returns the parsed configuration as JSON. The sidecar gets the original text, because Helm takes `007` for a number and `no` for false. */}}
{{- define "sidegate.config" -}}
{{- $text := include "sidegate.configText" . }}{{ $config := fromYaml $text -}}
{{- if hasKey $config "Error" }}{{ fail (print "config is not valid YAML; run `sidegate check` on it: " $config.Error) }}{{ end -}}
{{- if not (and (kindIs "map" $config.upstreams) (kindIs "map" $config.agents)) -}}
{{- fail "config needs `upstreams` and `agents`. Give the file itself, with --set-file config=sidegate.yaml" -}}
{{- end -}}
{{- range concat (keys $config.upstreams) (keys $config.agents) -}}
{{- $isWritten := regexMatch (printf `(^|[\s{,"'])%s["']?\s*:` (regexQuoteMeta .)) $text -}}
{{- if and (regexMatch "^(true|false|[-+.e0-9]+)$" .) (not $isWritten) -}}
{{- fail (printf "Helm reads the name of an agent or an upstream as %s; put that name in quotes" .) -}}
{{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{/* Returns the port of each upstream that has its own listener, as JSON. */}}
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

{{/* Returns a pod's configuration overrides. Takes the context and a role: sidecar, gateway or console. */}}
{{- define "sidegate.overrides" -}}
{{- $root := first . }}{{ $role := last . }}{{ $values := $root.Values -}}
{{- $config := include "sidegate.config" $root | fromJson -}}
{{- $host := ternary $values.bindHost "127.0.0.1" (eq $role "gateway") -}}
{{- $admin := dict "listen" (printf "%s:%v" $values.bindHost $values.ports.admin) -}}
{{- $state := dict "dir" "/var/lib/sidegate" -}}
{{- $audit := dict "dir" "/var/lib/sidegate/audit" -}}
{{- $all := dict "listen" (printf "%s:%v" $host $values.ports.data) "default_agent" nil "admin" $admin "state" $state "audit" $audit -}}
{{- $_ := set $all "approvals" (dict "loopback" "own_agent") -}}
{{- if eq (int $values.ports.data) (int $values.ports.admin) }}{{ fail "ports.data and ports.admin must differ" }}{{ end -}}

{{- if not (get ($config.admin | default dict) "token") }}{{ $_ := set $admin "token" "${SIDEGATE_ADMIN_TOKEN:-}" }}{{ end -}}
{{- with $values.redis.url }}{{ $_ := set $state "redis" . }}{{ end -}}
{{- if and (eq $role "gateway") (not (hasKey $config "drain_delay")) }}{{ $_ := set $all "drain_delay" "5s" }}{{ end -}}

{{- $ownAudit := $config.audit | default dict -}}
{{- /* A variable may turn out to be false, so only a literal setting counts as shipping the audit log. */ -}}
{{- $streams := or (kindIs "map" $ownAudit.stream) (eq (toString $ownAudit.stream) "true") -}}
{{- if and (include "sidegate.hasConsole" $root) (not $streams) -}}
{{- $_ := set $audit "stream" true -}}
{{- else if not (or $streams (hasKey $ownAudit "stdout")) -}}
{{- $_ := set $audit "stdout" true -}}
{{- end -}}
{{- if and (ne $role "console") (or $audit.stream $audit.stdout $streams (eq (toString $ownAudit.stdout) "true")) -}}
{{- $_ := set $audit "retention" $values.podAuditRetention -}}
{{- end -}}

{{- $policy := $config.policy | default dict }}{{ $hasRules := or $values.policy.files $values.policy.configMap -}}
{{- if and $hasRules (or $values.opa.url $policy.opa) -}}
{{- fail "an OPA server loads its own rules; give one or the value `policy`, not both" -}}
{{- else if $values.opa.url -}}
{{- $_ := set $all "policy" (dict "opa" $values.opa.url "dir" nil "bundle" nil) -}}
{{- else if $policy.bundle -}}
{{- if not $values.policy.configMap }}{{ fail "the configuration has policy.bundle; put that file in a ConfigMap, and name it in policy.configMap" }}{{ end -}}
{{- $_ := set $all "policy" (dict "bundle" (print "/etc/sidegate/policy/" (base $policy.bundle))) -}}
{{- else if $hasRules -}}
{{- $_ := set $all "policy" (dict "dir" "/etc/sidegate/policy") -}}
{{- else if $policy.dir -}}
{{- fail "the configuration has policy.dir, so its rules would be lost; give them in policy.files or policy.configMap" -}}
{{- end -}}

{{- $pins := $config.pins | default dict -}}
{{- if not (kindIs "invalid" $values.pins) -}}
{{- if not (hasKey (fromJson (trimPrefix "\ufeff" $values.pins)) "upstreams") }}{{ fail "pins is not a pin file. Give the file itself, with --set-file pins=sidegate.pins.json" }}{{ end -}}
{{- /* The file is named, so that a pod cannot start without it. */ -}}
{{- $_ := set $all "pins" (dict "file" "sidegate.pins.json") -}}
{{- else if and $pins.file (ne (toString $pins.enabled) "false") (not (hasKey $values.files (toString $pins.file))) -}}
{{- fail "the configuration has pins.file, so its pins would be lost; give that file with --set-file pins=FILE" -}}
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
