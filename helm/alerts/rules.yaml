groups:
  - name: sidegate
    rules:
      - alert: SidegateDown
        expr: up{job="sidegate"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sidecar {{ $labels.instance }} does not answer, so its product's calls fail.
      - alert: SidegateAuditUnwritable
        expr: sidegate_audit_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log, and refuses every call. Check its disk."
      - alert: SidegateStoreUnavailable
        expr: sidegate_state_available == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, so calls under a budget or an approval are refused."
      - alert: SidegateStateLost
        expr: max(sidegate_state_lost) == 1
        labels: {severity: critical}
        annotations:
          summary: Redis has lost state, or may evict it. The audit log's `state_lost` records say which.
      - alert: SidegatePolicyUnavailable
        expr: sum by (agent) (rate(sidegate_refusals_total{code="POLICY_UNAVAILABLE"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Policy gives no decision for {{ $labels.agent }}, so its calls are refused.
      - alert: SidegateClassifierFailing
        expr: >-
          sum by (classifier) (rate(sidegate_classifier_calls_total{result!="ok"}[5m]))
          > 0.1 * sum by (classifier) (rate(sidegate_classifier_calls_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The classifier {{ $labels.classifier }} gives no verdicts, so calls are refused or pass unchecked.
      - alert: SidegateChangeIgnored
        expr: sidegate_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} ignores a bad change, with which no new pod can start. Its log says why."
      - alert: SidegateAuditLagging
        expr: min_over_time(sidegate_audit_lag_records[10m]) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records of {{ $labels.instance }} do not reach the sink {{ $labels.sink }}, and may end with its pod.
      - alert: SidegateUpstreamFailing
        expr: >-
          sum by (upstream) (rate(sidegate_upstream_faults_total[5m]))
          / sum by (upstream) (rate(sidegate_upstream_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to {{ $labels.upstream }} fail.
      - alert: SidegateBreakerOpen
        # A breaker stays open until a call tries it, so only one that refuses calls counts.
        expr: sum by (upstream) (rate(sidegate_refusals_total{code="CIRCUIT_OPEN"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A breaker of {{ $labels.upstream }} keeps refusing calls.
      - alert: SidegateOnFallback
        expr: >-
          sum by (agent) (rate(sidegate_fallbacks_total[5m]))
          / sum by (agent) (rate(sidegate_requests_total{kind="model"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Fallbacks serve over a quarter of the model calls of {{ $labels.agent }}.
      - alert: SidegateQueueing
        expr: sum by (agent) (min_over_time(sidegate_queue_depth[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls of {{ $labels.agent }} keep waiting for a place in its bulkhead.
      - alert: SidegateSlow
        expr: histogram_quantile(0.95, sum by (le, instance) (rate(sidegate_overhead_seconds_bucket[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} adds over 250 ms to one call in twenty. Check its CPU, Redis and OPA."
      - alert: SidegateBudgetLow
        expr: min by (agent, period) (sidegate_budget_remaining / sidegate_budget) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of the {{ $labels.period }} budget of {{ $labels.agent }} is left.
      - alert: SidegateApprovalsWaiting
        expr: max(sidegate_approvals_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls have been waiting for approval for 15 minutes.
      - alert: SidegateSuspended
        expr: max by (kind, name) (sidegate_suspensions) > 0
        labels: {severity: warning}
        annotations:
          summary: "A suspension stops the {{ $labels.kind }}{{ with $labels.name }} {{ . }}{{ end }}. See `sidegate suspend list`."
      - alert: SidegateMemoryNotShared
        expr: sum by (agent) (increase(sidegate_refusal_reasons_total{reason="MEMORY_NOT_SHARED"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} asked for another product's memory. See `sidegate audit list --code MEMORY_NOT_SHARED`."
      - alert: SidegateToolDefinitionChanged
        # A new pod may count a change before its first scrape, and `increase` would not see that.
        expr: >-
          sum by (upstream) (
            increase(sidegate_tool_definition_changes_total{change!="muted"}[1h]) > 0
            or sidegate_tool_definition_changes_total{change!="muted"} > 0
            unless last_over_time(sidegate_tool_definition_changes_total[1h] offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: The MCP server {{ $labels.upstream }} has changed its tools. See `sidegate audit list --event tool_definition`.
      - alert: SidegateToolsNotAccepted
        expr: max by (upstream) (sidegate_unaccepted_definitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tools of {{ $labels.upstream }} differ from their pins, and are refused. See `sidegate tools diff --from-sidecar`.
      - alert: SidegateDenialsHigh
        expr: >-
          (sum by (agent) (rate(sidegate_refusals_total{code=~"DENIED|UNAUTHENTICATED", agent!="other"}[5m])) > 0.1)
          / sum by (agent) (rate(sidegate_requests_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the calls of {{ $labels.agent }} are denied. A grant is missing, or somebody is probing.
