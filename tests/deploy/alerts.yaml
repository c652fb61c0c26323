# For `promtool test rules`. Each alert stays quiet at first, and later fires for the bad series alone.
rule_files: [../../helm/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sidegate", instance="bad"}', values: 0x30}
      - {series: 'up{job="sidegate", instance="good"}', values: 1x30}
      - {series: 'up{job="other", instance="bad"}', values: 0x30}
    alert_rule_test:
      - {alertname: SidegateDown, eval_time: 0m}
      - alertname: SidegateDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, job: sidegate, severity: critical}
            exp_annotations:
              summary: The sidecar bad does not answer, so its product's calls fail.
  - interval: 1m
    input_series:
      - {series: 'sidegate_audit_writable{instance="bad"}', values: 0x30}
      - {series: 'sidegate_audit_writable{instance="good"}', values: 1x30}
      - {series: 'sidegate_audit_writable{instance="brief"}', values: 0 1x29}
    alert_rule_test:
      - {alertname: SidegateAuditUnwritable, eval_time: 0m}
      - alertname: SidegateAuditUnwritable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad cannot write its audit log, and refuses every call. Check its disk.
  - interval: 1m
    input_series:
      - {series: 'sidegate_state_available{instance="bad"}', values: 0x30}
      - {series: 'sidegate_state_available{instance="good"}', values: 1x30}
      - {series: 'sidegate_state_available{instance="brief"}', values: 0 1x29}
    alert_rule_test:
      - {alertname: SidegateStoreUnavailable, eval_time: 0m}
      - alertname: SidegateStoreUnavailable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad cannot use its store, so calls under a budget or an approval are refused.
  - interval: 1m
    input_series:
      - {series: 'sidegate_state_lost{instance="bad"}', values: 0x20 1x10}
      - {series: 'sidegate_state_lost{instance="good"}', values: 0x30}
    alert_rule_test:
      - {alertname: SidegateStateLost, eval_time: 0m}
      - alertname: SidegateStateLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Redis has lost state, or may evict it. The audit log's `state_lost` records say which.
  - interval: 1m
    input_series:
      - {series: 'sidegate_config_valid{instance="bad"}', values: 0x30}
      - {series: 'sidegate_config_valid{instance="good"}', values: 1x30}
      - {series: 'sidegate_config_valid{instance="brief"}', values: 0 1x29}
    alert_rule_test:
      - {alertname: SidegateChangeIgnored, eval_time: 0m}
      - alertname: SidegateChangeIgnored
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad ignores a bad change, with which no new pod can start. Its log says why.
  - interval: 1m
    input_series:
      - {series: 'sidegate_refusals_total{agent="bad", code="POLICY_UNAVAILABLE"}', values: 0+1x30}
      - {series: 'sidegate_refusals_total{agent="good", code="DENIED"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: SidegatePolicyUnavailable, eval_time: 0m}
      - alertname: SidegatePolicyUnavailable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, severity: critical}
            exp_annotations:
              summary: Policy gives no decision for bad, so its calls are refused.
  - interval: 1m
    input_series:
      - {series: 'sidegate_classifier_calls_total{classifier="bad", result="paused"}', values: 0+10x30}
      - {series: 'sidegate_classifier_calls_total{classifier="good", result="rejected"}', values: 0+1x30}
      - {series: 'sidegate_classifier_calls_total{classifier="good", result="ok"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: SidegateClassifierFailing, eval_time: 0m}
      - alertname: SidegateClassifierFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {classifier: bad, severity: critical}
            exp_annotations:
              summary: The classifier bad gives no verdicts, so calls are refused or pass unchecked.
  - interval: 1m
    input_series:
      - {series: 'sidegate_audit_lag_records{instance="bad", sink="collector"}', values: 2000+100x30}
      - {series: 'sidegate_audit_lag_records{instance="bursty", sink="collector"}', values: 0 9000x5 0 9000x5 0 9000x5 0 9000x5}
    alert_rule_test:
      - {alertname: SidegateAuditLagging, eval_time: 0m}
      - alertname: SidegateAuditLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, sink: collector, severity: warning}
            exp_annotations:
              summary: Records of bad do not reach the sink collector, and may end with its pod.
  - interval: 1m
    input_series:
      - {series: 'sidegate_upstream_faults_total{upstream="bad"}', values: 0+2x30}
      - {series: 'sidegate_upstream_duration_seconds_count{upstream="bad"}', values: 0+10x30}
      - {series: 'sidegate_upstream_faults_total{upstream="good"}', values: 0+1x30}
      - {series: 'sidegate_upstream_duration_seconds_count{upstream="good"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: SidegateUpstreamFailing, eval_time: 0m}
      - alertname: SidegateUpstreamFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {upstream: bad, severity: warning}
            exp_annotations:
              summary: Over a tenth of the calls to bad fail.
  - interval: 1m
    input_series:
      - {series: 'sidegate_refusals_total{upstream="bad", code="CIRCUIT_OPEN"}', values: 0+1x30}
      - {series: 'sidegate_refusals_total{upstream="good", code="CIRCUIT_OPEN"}', values: 0 9x29}
    alert_rule_test:
      - {alertname: SidegateBreakerOpen, eval_time: 0m}
      - alertname: SidegateBreakerOpen
        eval_time: 25m
        exp_alerts:
          - exp_labels: {upstream: bad, severity: warning}
            exp_annotations:
              summary: A breaker of bad keeps refusing calls.
  - interval: 1m
    input_series:
      - {series: 'sidegate_queue_depth{agent="bad"}', values: 3x30}
      - {series: 'sidegate_queue_depth{agent="good"}', values: 0x30}
    alert_rule_test:
      - {alertname: SidegateQueueing, eval_time: 0m}
      - alertname: SidegateQueueing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, severity: warning}
            exp_annotations:
              summary: Calls of bad keep waiting for a place in its bulkhead.
  - interval: 1m
    input_series:
      - {series: 'sidegate_overhead_seconds_bucket{instance="bad", le="0.25"}', values: 0+80x30}
      - {series: 'sidegate_overhead_seconds_bucket{instance="bad", le="1.0"}', values: 0+100x30}
      - {series: 'sidegate_overhead_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x30}
      - {series: 'sidegate_overhead_seconds_bucket{instance="good", le="0.25"}', values: 0+99x30}
      - {series: 'sidegate_overhead_seconds_bucket{instance="good", le="1.0"}', values: 0+100x30}
      - {series: 'sidegate_overhead_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: SidegateSlow, eval_time: 0m}
      - alertname: SidegateSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad adds over 250 ms to one call in twenty. Check its CPU, Redis and OPA.
  - interval: 1m
    input_series:
      - {series: 'sidegate_budget{agent="bad", period="daily"}', values: 20x30}
      - {series: 'sidegate_budget_remaining{agent="bad", period="daily"}', values: 1x30}
      - {series: 'sidegate_budget{agent="good", period="daily"}', values: 20x30}
      - {series: 'sidegate_budget_remaining{agent="good", period="daily"}', values: 3x30}
    alert_rule_test:
      - {alertname: SidegateBudgetLow, eval_time: 0m}
      - alertname: SidegateBudgetLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, period: daily, severity: warning}
            exp_annotations:
              summary: Under a tenth of the daily budget of bad is left.
  - interval: 1m
    input_series:
      - {series: 'sidegate_approvals_pending', values: 1x30}
    alert_rule_test:
      - {alertname: SidegateApprovalsWaiting, eval_time: 0m}
      - alertname: SidegateApprovalsWaiting
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Calls have been waiting for approval for 15 minutes.
  - interval: 1m
    input_series:
      - {series: 'sidegate_refusals_total{agent="bad", code="DENIED"}', values: 0+30x30}
      - {series: 'sidegate_requests_total{agent="bad"}', values: 0+100x30}
      - {series: 'sidegate_refusals_total{agent="good", code="DENIED"}', values: 0+5x30}
      - {series: 'sidegate_requests_total{agent="good"}', values: 0+100x30}
      - {series: 'sidegate_refusals_total{agent="other", code="UNAUTHENTICATED"}', values: 0+50x30}
      - {series: 'sidegate_requests_total{agent="other"}', values: 0+50x30}
      - {series: 'sidegate_refusals_total{agent="quiet", code="UNAUTHENTICATED"}', values: 0+1x30}
      - {series: 'sidegate_requests_total{agent="quiet"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: SidegateDenialsHigh, eval_time: 0m}
      - alertname: SidegateDenialsHigh
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, severity: warning}
            exp_annotations:
              summary: Over a quarter of the calls of bad are denied. A grant is missing, or somebody is probing.
  - interval: 1m
    input_series:
      - {series: 'sidegate_fallbacks_total{agent="bad"}', values: 0+9x30}
      - {series: 'sidegate_requests_total{agent="bad", kind="model"}', values: 0+10x30}
      - {series: 'sidegate_requests_total{agent="bad", kind="tool"}', values: 0+900x30}
      - {series: 'sidegate_fallbacks_total{agent="good"}', values: 0+1x30}
      - {series: 'sidegate_requests_total{agent="good", kind="model"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: SidegateOnFallback, eval_time: 0m}
      - alertname: SidegateOnFallback
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, severity: warning}
            exp_annotations:
              summary: Fallbacks serve over a quarter of the model calls of bad.
  - interval: 1m
    input_series:
      - {series: 'sidegate_refusal_reasons_total{agent="bad", reason="MEMORY_NOT_SHARED"}', values: 0x20 1x9}
      - {series: 'sidegate_refusal_reasons_total{agent="good", reason="MEMORY_NOT_SHARED"}', values: 0x30}
      - {series: 'sidegate_refusal_reasons_total{agent="good", reason="TOOL_DENIED"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: SidegateMemoryNotShared, eval_time: 0m}
      - alertname: SidegateMemoryNotShared
        eval_time: 25m
        exp_alerts:
          - exp_labels: {agent: bad, severity: warning}
            exp_annotations:
              summary: bad asked for another product's memory. See `sidegate audit list --code MEMORY_NOT_SHARED`.
  - interval: 1m
    input_series:
      - {series: 'sidegate_suspensions{kind="agent", name="bad", instance="one"}', values: _x20 1x9}
      - {series: 'sidegate_suspensions{kind="agent", name="bad", instance="two"}', values: _x20 1x9}
      - {series: 'sidegate_suspensions{kind="user"}', values: 0x20 2x9}
      - {series: 'sidegate_suspensions{kind="tool"}', values: 0x30}
    alert_rule_test:
      - {alertname: SidegateSuspended, eval_time: 0m}
      - alertname: SidegateSuspended
        eval_time: 25m
        exp_alerts:
          - exp_labels: {kind: agent, name: bad, severity: warning}
            exp_annotations:
              summary: A suspension stops the agent bad. See `sidegate suspend list`.
          - exp_labels: {kind: user, severity: warning}
            exp_annotations:
              summary: A suspension stops the user. See `sidegate suspend list`.
  - interval: 1m
    input_series:
      - {series: 'sidegate_tool_definition_changes_total{upstream="bad", change="changed"}', values: 0x20 1x200}
      - {series: 'sidegate_tool_definition_changes_total{upstream="new-pod", change="added"}', values: _x20 1x200}
      - {series: 'sidegate_tool_definition_changes_total{upstream="good", change="changed"}', values: 0x220}
      - {series: 'sidegate_tool_definition_changes_total{upstream="good", change="muted"}', values: 0+1x220}
    alert_rule_test:
      - {alertname: SidegateToolDefinitionChanged, eval_time: 0m}
      - alertname: SidegateToolDefinitionChanged
        eval_time: 25m
        exp_alerts:
          - exp_labels: {upstream: bad, severity: warning}
            exp_annotations:
              summary: The MCP server bad has changed its tools. See `sidegate audit list --event tool_definition`.
          - exp_labels: {upstream: new-pod, severity: warning}
            exp_annotations:
              summary: The MCP server new-pod has changed its tools. See `sidegate audit list --event tool_definition`.
      - {alertname: SidegateToolDefinitionChanged, eval_time: 100m}
  - interval: 1m
    input_series:
      - {series: 'sidegate_unaccepted_definitions{upstream="bad"}', values: 0x10 2x20}
      - {series: 'sidegate_unaccepted_definitions{upstream="good"}', values: 0x30}
    alert_rule_test:
      - {alertname: SidegateToolsNotAccepted, eval_time: 0m}
      - alertname: SidegateToolsNotAccepted
        eval_time: 25m
        exp_alerts:
          - exp_labels: {upstream: bad, severity: warning}
            exp_annotations:
              summary: Tools of bad differ from their pins, and are refused. See `sidegate tools diff --from-sidecar`.
