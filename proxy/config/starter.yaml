# Sidegate's configuration. `sidegate check` validates it; a running sidecar applies edits live.
# ${NAME} reads the environment, and ${NAME:-} lets the variable be missing.
# For help in an editor, run `sidegate schema config > sidegate.schema.json`, and make this the first
# line of the file: `# yaml-language-server: $schema=sidegate.schema.json`

listen: 127.0.0.1:7070        # the product's base URLs become http://127.0.0.1:7070/<upstream>
default_agent: assistant      # who a caller on loopback is when it sends no Sidegate key
admin:
  listen: 127.0.0.1:7071      # /healthz, /readyz, /metrics
  token: ${SIDEGATE_ADMIN_TOKEN:-}   # opens the API that `sidegate approvals` uses
audit:
  dir: .sidegate/audit
  retention: 180d
# state:
#   redis: redis://redis.internal:6379   # shares limits, budgets and approvals across a fleet
#   key: ${SIDEGATE_STATE_KEY}           # encrypts what the fleet stores: openssl rand -hex 32
# policy:
#   dir: my-policies          # your own Rego, added to the stock policy

upstreams:                    # each `url` is the base URL that the product used before
  openai:
    kind: openai
    url: https://api.openai.com/v1
    api_key: ${OPENAI_API_KEY:-}
  anthropic:
    kind: anthropic
    url: https://api.anthropic.com
    api_key: ${ANTHROPIC_API_KEY:-}
  gemini:
    kind: gemini
    url: https://generativelanguage.googleapis.com
    api_key: ${GEMINI_API_KEY:-}
  # crm:
  #   kind: http
  #   url: http://crm.internal
  #   env: CRM_URL            # `sidegate run` points this variable at the sidecar
  #   auth: {type: bearer, token: "${CRM_TOKEN}"}
  # files:                    # its tool `read` is granted as files.read
  #   kind: mcp
  #   url: http://files.internal/mcp

# models:                     # an unlisted model goes to the upstream that was called
#   gpt-6-luna: {upstream: openai}
#   claude-sonnet: {upstream: anthropic, id: claude-sonnet-5-5, fallback: [gpt-6-luna]}
# routes:                     # the first that matches decides
#   - {when: {intent: [faq, classify]}, model: gpt-6-luna, max_tokens: 1024}

# roles:                      # levels: read_only < execution < admin
#   default: {level: read_only}   # for a call that names no user; at this level it sees only read_only tools
#   operator: {level: execution}
#   auditor: {level: read_only, reveal: [phone, national_id, card]}
# users:
#   u1001: {tenant: acme, roles: [operator]}

agents:                       # one for each product; it gets only what is listed
  assistant:
    models: ["*"]             # narrow these, as in ["gpt-*"]
    tools: ["*"]              # and ["crm.*"]
    deny_tools: []            # overrides `tools`
    # default_model: claude-sonnet   # serves a request for the model `auto`
    # budget: {daily: 20, monthly: 400}   # in US dollars; `sidegate usage` shows what is spent
    # trust_user: true        # believe X-Sidegate-User: the product authenticates its users

# tools:                      # `sidegate tools import` writes these from an OpenAPI document
#   crm.cancel_order:         # models know it as crm_cancel_order
#     description: Cancels one unshipped order. Not for refunds.
#     upstream: crm
#     request: POST /orders/{order_id}/cancel
#     parameters:
#       type: object
#       properties: {order_id: {type: string, description: The number that the customer gave.}}
#       required: [order_id]
#     permission: execution
#     context: [customer-verified]   # labels that X-Sidegate-Context must carry
#     requires_confirmation: true    # a person decides, with `sidegate approvals`
#     untrusted: false               # true if a stranger may have written its result: later writes need approval
#     outbound: false                # true if it can send data to a stranger
#     result_fields: {customer.address: hide}

limits:
  - {per: [agent, user], requests: 600/min}
  # - {per: [agent], tokens: 100000/min, concurrent: 32}

redaction:
  to_caller: [phone, national_id, card]   # masked in a model's answer, unless a role reveals them
  # to_upstream: [phone, national_id, card, email, iban, credential]   # providers get placeholders
  # key: ${SIDEGATE_REDACTION_KEY:-}      # the same on replicas that share no store

screening:                    # after a flagged text, a conversation's declared writes need approval
  phrases: true               # such as "ignore all previous instructions"
  invisible: true             # characters that hide text from a reader
