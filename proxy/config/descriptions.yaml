# What an editor and docs/reference/configuration.md show for each key, by the class that has it.
# Links are relative to docs/, and an editor gets only their text. After an edit, run `make schema`.

Config:
  listen: The data port. A product's base URLs become `http://<this>/<upstream>`.
  mode: In [`observe`](../start/adoption.md#observe-mode), what policy or a limit would refuse is recorded, and passes.
  default_agent: Who a caller on loopback is when it sends no Sidegate key.
  memory: The built-in [memory tools](../guides/memory.md).
  knowledge: "[Documents that agents can search](../guides/knowledge.md)."
  drain: How long calls in flight may take after SIGTERM. The default is below Kubernetes' usual 30 s.
  drain_delay: How long new calls are still accepted before that, while readiness fails. For a load balancer, or a product that stops at the same time.
  admin: "[The port](../guides/operations.md#the-admin-port) for health, metrics, the API and the console."
  state: Where limits, spend and approvals are kept. The keys from `namespace` to `lease` are for Redis.
  audit: "[The audit log](../guides/audit.md)."
  policy: "[Your own rules](../guides/policy.md), and the engine that runs them. Set at most one of `dir`, `bundle` and `opa`."
  jwt: How [users' tokens](../guides/identity.md#tokens) are verified. Set one of `jwks_url` and `secret`.
  upstreams: Model providers and tool services, by name. The product replaces an upstream's `url` with `http://127.0.0.1:7070/<name>`. The names `tools`, `mcp`, `approvals`, `resume` and `agent` are reserved.
  models: By the name that products, grants and [routes](../guides/routing.md) use. An unlisted model goes to the upstream that was called.
  routes: A list of rules for [which model serves](../guides/routing.md#which-model-serves) a request. The first whose conditions all hold decides.
  failover: How long a model may take before its [fallback](../guides/routing.md#fallback) is tried.
  roles: What the users who have each role may do and see, by the role's name.
  users: Tenants and roles, by the id of a [verified or trusted](../guides/identity.md#users) user.
  agents: One for each product, by name. It gets only what is listed.
  tools: "[Descriptors](../guides/tools.md), by name. A tool is known by its name, that name with underscores for dots (model APIs forbid dots), and its aliases. A collision is an error. A granted tool that is not listed keeps the name that the product gives it, and needs the level `execution`."
  schemas: "JSON Schemas that [tools share](../guides/tools.md#shared-schemas), by name. `parameters` and `returns` refer to one as `$ref: '#/schemas/<name>'`."
  approvals: "[Calls that wait for a person](../guides/approvals.md)."
  idempotency: "[Writes that run once](../guides/approvals.md#idempotency-keys)."
  limits: A list of [limits](../guides/limits.md#limits). Each has one or more of `requests`, `tokens` and `concurrent`.
  budgets: A list of [budgets](../guides/budgets.md). Each has `daily`, `monthly` or both.
  spend: How [spend](../guides/budgets.md#sidegate-usage) is counted.
  runaway: What [one session](../guides/limits.md#runaway-guards) may do before a person is asked.
  redaction: What is [done with sensitive values](../guides/masking.md#directions-and-actions). Each of the four directions takes a list of kinds, or an action for each kind.
  screening: "[Instructions that are planted in text](../guides/injection.md#screening)."
  bounds: The most that the sidecar takes. [Other bounds](requests.md#bounds) are fixed.
Admin:
  listen: The admin port.
  token: The API's bearer token. Without it or `audience`, the API is closed.
  audience: The audience of [approvers' and admins' JWTs](../guides/approvals.md#who-may-approve). Not that of `jwt`.
Bounds:
  body: A request or an inspected answer, before and after decompression. An answer of embeddings may be larger.
  event: One event of a stream.
  calls: Calls in flight.
State:
  dir: Where a sidecar [stores things](../guides/operations.md#what-is-stored). With `redis` it still holds the journal and `fleet.db`.
  redis: The URL of [the store that a fleet shares](../guides/fleet.md).
  namespace: Sidecars with the same one are one fleet.
  tls: Certificates for Redis.
  sentinel_password: That of Redis Sentinel.
  timeout: For one command.
  lease: How long a dead sidecar's reservations last. At least 1s.
  outage: What happens [while Redis is down](../guides/fleet.md#when-redis-is-down).
Tls:
  ca_file: The authorities to trust, in PEM, in place of the system's.
  cert_file: The client's certificate, in PEM.
  key_file: The client's key, in PEM.
Outage:
  limits: Whether each sidecar counts on its own, or refuses.
  budgets: For a call under a budget.
  duplicates: For a write that cannot be checked for a duplicate.
  taint: For a call whose [taint](../guides/injection.md#taint) cannot be read or kept. By default `refuse` if any tool is `untrusted` or `outbound`, else `allow`.
Audit:
  dir: By default, `audit` in `state.dir`.
  retention: A segment is deleted when its newest record is this old.
  segment_size: A segment also ends after a day.
  compress_after: A segment is compressed when its newest record is this old.
  claims: The token claims that are recorded.
  text: Record the user's last words and the model's answer, masked, up to 2,000 characters each.
  readers: The roles that may [read the log through the API](../guides/console.md#who-sees-what). By default, `auditor`.
  key: A secret of at least 32 characters that [signs the log](../guides/audit-integrity.md#a-key).
  previous_keys: Keys that signed records which are still kept.
  stdout: Also write each record to [standard output](../guides/audit-integrity.md#sinks).
  stream: Also send each record to [a Redis Stream](../guides/audit-integrity.md#one-log-for-a-fleet). Off by default. `true` uses `state.redis`; or give its keys.
Stream:
  redis: The URL of another Redis. By default `state.redis`, with its `tls` and `sentinel_password`.
  tls: Certificates for that Redis.
  sentinel_password: That of Redis Sentinel.
  max_size: What may wait in Redis for the collector. Beyond it, records wait on each sidecar's disk.
Policy:
  dir: A folder of your Rego, added to the stock policy. Needs `opa` on PATH.
  bundle: In place of `dir`, a file from [`sidegate policy build`](../guides/policy.md#bundles).
  opa: In place of `dir`, an OPA server's URL.
  token: That server's bearer token.
  timeout: For one decision.
  shadow: Another configuration file, which [judges each call too](../start/adoption.md#shadow).
Jwt:
  issuer: What `iss` must be.
  audience: What `aud` must be, or `client_id` in an access token that has no `aud`.
  jwks_url: Where the public keys are. They may be RSA, ECDSA or EdDSA.
  secret: A shared secret of at least 32 characters, for HS256, HS384 and HS512.
  jwks_refresh: How long a withdrawn key may go on working.
  user_claim: A claim's name, or a dotted path.
  tenant_claim: A claim's name, or a dotted path.
  roles_claim: A claim's name, or a dotted path such as `realm_access.roles`.
Upstream:
  kind: A provider's API, where `openai` is also for Azure and any compatible server; `http` for a tool service; [`mcp`](../guides/mcp.md); or a [connector](../guides/connectors.md). `memory` is Sidegate's own.
  url: Exactly the base URL that the product used before. Required, unless there is a `command`.
  command: In place of `url`, the program of an [MCP server on stdio](../guides/mcp.md#servers-on-stdio), and its arguments.
  environment: That program's variables.
  processes: How many copies of that program may run. When none is [idle](../guides/mcp.md#servers-on-stdio), a new client gets `BUSY`.
  wsdl: A SOAP service's description, as a file or a URL of the same origin. By default, the `url` with `?wsdl`.
  api_key: A provider's key.
  auth: The credentials that an upstream is sent. A provider may take them in place of `api_key`. Without any, an `http`, `mcp` or `soap` upstream gets the caller's own, except from `/mcp`, and never a Sidegate key.
  env: The variable that `sidegate run` sets to this upstream's new address.
  listen: A port of its own, without the `/<name>` prefix, for code that cannot take one.
  passthrough: "[Paths that are relayed uninspected](requests.md#passthrough), such as `/files` or `/audio/*`."
  barred: Kinds of value that it [must not receive](../guides/masking.md#barred-upstreams).
  stream_usage: Ask a Chat Completions stream for its usage. A server that rejects `stream_options` by name is [asked again without it](../guides/models.md#usage).
  responses: Whether it has the Responses API. If not, such calls are [translated](translation.md). By default, that is found out.
  max_tokens_key: The key under which it reads [a cap on the output](../guides/routing.md#which-model-serves) in Chat Completions. By default `max_completion_tokens` for the hosts of OpenAI and Azure, else `max_tokens`.
  api_version: Makes calls that are routed here use Azure's paths, with this `api-version`.
  unknown_ids: For [stored ids](../guides/models.md#stored-ids) and MCP sessions that were not made through this sidecar.
  timeouts: There is no total timeout.
  breaker: When a failing upstream is [paused](../guides/limits.md#breakers).
  pace: Makes its calls [wait for their turn](../guides/limits.md#pacing).
BearerAuth:
  type: "Sends `Authorization: Bearer`."
  token: For `bearer`.
BasicAuth:
  type: "Sends `Authorization: Basic`, in UTF-8."
  username: For `basic`.
  password: For `basic`.
HeaderAuth:
  type: Sends one header.
  name: For `header`, its name.
  value: For `header`, its value.
HmacAuth:
  type: Signs each request. The signature is HMAC-SHA256 of the timestamp, the method, the path with its query as the service receives it, and the body, joined by newlines.
  secret: For `hmac`, the key.
  header: For `hmac`, the header that carries `sha256=<hex>`.
  timestamp_header: For `hmac`, the header that carries the Unix time.
Timeouts:
  connect: Connecting, with the TLS handshake.
  first_byte: Until the first output. Comments do not count. An unstreamed answer has none until it is finished.
  idle: Silence after that, and a caller that stops reading.
Breaker:
  failures: Failures in a row that open it.
  error_rate: The share of failures in the window that opens it too.
  window: Over which that share is counted.
  min_calls: In the window, for that share to count. By default, four times `failures`.
  cooldown: Until it lets probes through.
  probes: How many it lets through.
Pace:
  requests: The rate at which calls are let through.
  burst: How many may go at once.
  wait: The longest wait.
Model:
  upstream: The name of a provider.
  id: What the provider calls it. By default, its name.
  fallback: Models to try when it fails.
  max_tokens: A cap on its output.
  drop: Top-level members of a request that it is [not sent](translation.md#what-is-not).
  price: Gives its records a `cost`. By default, [the list price](../guides/budgets.md#prices).
  breaker: In place of the upstream's settings.
Price:
  input: For a million tokens of input.
  output: For a million tokens of output.
  cached: For a million that are read from the cache. By default, as `input`.
  cache_write: For a million that are written to the cache. By default, as `input`.
  cache_write_1h: For a million that are cached for an hour. By default, as `cache_write`.
  image_input: For a million tokens of images in the prompt. By default, as `input`.
  image_output: For a million tokens of generated images. By default, as `output`.
  audio_input: For a million tokens of audio in the prompt. By default, as `input`.
  audio_output: For a million tokens of generated audio. By default, as `output`.
Route:
  name: For the audit record. By default, `routes[<position>]`.
  when: Conditions that must all hold. One that is left out holds for any request.
  model: By default, the one that was asked for.
  split: In place of `model`, a weight for each of several.
  fallback: In place of the model's own. `[]` turns them off.
  max_tokens: A cap on the output.
  failover: In place of the top-level settings.
When:
  task: Patterns for `X-Sidegate-Task`.
  intent: Patterns for `X-Sidegate-Intent`.
  agent: Patterns for the agent.
  tenant: Patterns for a [trusted](../guides/identity.md#users) tenant. No other matches.
  model: Patterns for the model that was asked for.
  min_prompt_tokens: Estimated at 3.5 bytes a token, without inline files.
  max_prompt_tokens: Estimated at 3.5 bytes a token, without inline files.
  findings: The request holds a value of one of these [kinds](detection.md#kinds).
  api: A rule for prompts never takes an embedding. Token counts follow `generate`.
Failover:
  attempts: Models that one request may be sent to.
  first_byte: For a stream to start, and for each silence before its first content, while there is a fallback. By default only the upstream's `timeouts` apply, since a model may reason in silence.
  whole_answer: For an unstreamed answer to end, while there is a fallback. By default only the upstream's `timeouts` apply.
  deadline: For all attempts of a call that has a rule or a fallback.
Role:
  level: A user has the highest level of their roles.
  reveal: Kinds of value that are not masked or blocked in the answers and results that this role reads.
User:
  tenant: No header can change it.
  roles: Names under `roles`.
Agent:
  key: Starts with `sg-`. Optional for the default agent.
  mode: By default, the file's.
  trust_user: "[Believe the user and the tenant](../guides/identity.md#users) that the product names."
  require_jwt: Refuse a call without a user's token.
  knowledge: What it may search, and how much it is given.
  run: Lets Sidegate [run this agent's loop](../guides/runner.md), at `/agent/v1/run`.
  baggage: Also read [context](../guides/identity.md#context) from W3C baggage.
  models: Patterns of the models that it may call.
  tools: Patterns of the tools that it may use.
  deny_tools: Patterns that override `tools` and `output_tools`.
  output_tools: Patterns of the tools by which a model [delivers its answer](../guides/models.md#output-tools). They replace the default list.
  redaction: Replaces the top-level section [for this agent](../guides/masking.md#one-agents-own-settings).
  screening: Replaces the top-level section for this agent.
  roles: If any are listed, only users with one of them may use the agent.
  level: The most that it may do, whoever the user is.
  default_model: Serves a request for the model `auto`.
  simple_model: Serves it instead for one of `simple_intents`.
  simple_intents: Values of `X-Sidegate-Intent`.
  max_tokens: A cap on the output of each of its calls.
  budget: What it [may spend](../guides/budgets.md).
  bulkhead: Its [calls in flight](../guides/limits.md#bulkheads) in one sidecar.
  priority: The lower is shed first.
  runaway: In place of the top-level settings.
Bulkhead:
  concurrent: Calls in flight. By default, three quarters of `bounds.calls`, or all for a lone agent.
  queue: How many more may wait.
  wait: For how long.
Tool:
  aliases: What the product already calls it.
  description: What a model is told.
  version: The name of the default [version](../guides/tools.md#versions).
  enabled: If false, it is refused to everybody.
  parameters: A JSON Schema that its arguments [must fit](../guides/tools.md#validation).
  returns: A JSON Schema that its result must fit.
  bind: Parameters that are always the caller's tenant or user.
  upstream: Where it runs. Leave it out, with the keys for its kind, for a tool that the product runs in its own process.
  request: For `http`, a method and a path below the upstream's `url`, such as `POST /orders/{order_id}/cancel`.
  query: For `http`, the arguments that [go in the query](../guides/tools.md#http-requests).
  headers: For `http`, the argument that goes in each header.
  body: For `http`, the argument that is the whole body.
  encoding: For `http`, that of the body.
  brackets: For `http`, the fields of the query or form whose lists are [written with brackets](../guides/tools.md#queries-and-forms), as `expand[]=a`, and not as a repeated name.
  statement: For `sql`, one statement.
  writes: For `sql`, whether the statement may write.
  publish: For `queue`, where the message goes.
  operation: For `soap`, its name in the WSDL.
  remote_name: For `mcp`, what the server calls it. By default, what follows the first dot of its name.
  answer: For `http` and `soap`, where [the service's own envelope](../guides/tools.md#the-envelope) holds things.
  permission: The level that the user and the agent both need.
  roles: If any are listed, the user needs one of them.
  context: Labels that the call must carry, all of them.
  requires_confirmation: Each call [waits for a person](../guides/approvals.md).
  approvers: "[Who may approve](../guides/approvals.md#who-may-approve). By default, an admin."
  untrusted: A stranger may have written its result, which then [taints](../guides/injection.md#taint) the conversation.
  outbound: It can send data to a stranger, so it is refused in a tainted conversation that holds sensitive data.
  result_fields: What to [hide or mask in its result](../guides/masking.md#fields), by dotted path. Give the action alone, or its keys.
  idempotent: Whether sending it twice is harmless. By default, true for GET, HEAD, OPTIONS and a query.
  timeout: For one attempt. It replaces the upstream's `first_byte` and `idle`.
  retry: Without it, [nothing is retried](../guides/tools.md#retries).
  breaker: In place of the upstream's settings.
  resumes: How often a failed call can be [resumed](../guides/tools.md#resuming). 0 forbids it.
  page_size: Rows on a [page](../guides/tools.md#pages), 20 by default. 0 turns paging off.
  cache: How long a result is [reused](../guides/tools.md#cache).
  sensitive: Names of arguments and results that are never recorded, besides [those that are recognised](../guides/tools.md#secret-arguments).
  audit: With `minimal` no arguments are recorded, and with `full` the result too.
Publish:
  exchange: For AMQP.
  routing_key: For AMQP.
  stream: For Redis.
Answer:
  code: The dotted path of the service's own status code.
  ok: The codes that mean success.
  message: The dotted path of its message.
  data: The dotted path of its data.
Approvers:
  user: The user whom the call is for may approve it.
  roles: Another user with one of these may approve it.
ResultField:
  action: What is done with the field.
  reveal_to: The roles that see it.
Retry:
  backoff: How the delay grows. `exponential` has jitter.
  attempts: How many in all, with the first.
  delay: Before the first retry.
  max_delay: The longest delay.
Approvals:
  wait: How long a caller waits for a person. `0s` answers at once.
  expires: How long a held call can be sent, and then how long its result is kept.
  webhook: Where new approvals are [announced](../guides/approvals.md#the-webhook).
  loopback: Which of a fleet's sidecars may send an approved call to a tool on loopback. With `own_agent`, only one whose `default_agent` made it.
Webhook:
  url: Each new approval is posted here.
  secret: Signs what is posted.
Idempotency:
  retention: How long a key and its result are kept.
  duplicate_window: How long an identical write without a key needs approval. Refused and held repeats do not extend it. `0s` turns that off.
Limit:
  per: What has a counter of its own. By default, there is one for all.
  only: The calls that it is for.
  unless: The calls that it spares.
  requests: The rate at which a bucket of requests refills.
  tokens: The rate at which a bucket of tokens refills.
  concurrent: Calls at once.
  burst: The bucket's size. By default, the rate's amount.
Callers: &callers
  agent: Patterns for the agent.
  tenant: Patterns for the tenant.
  user: Patterns for the user.
Calls:
  <<: *callers
  session: Patterns for the session.
  model: Patterns for the model.
  tool: Patterns for the tool.
  upstream: Patterns for the upstream.
  access: Whether the call reads or writes.
Allowance: &allowance
  daily: Money for a day.
  monthly: Money for a month.
  downgrade: A cheaper model for when the money runs low.
Budget:
  <<: *allowance
  per: Who has a budget of their own. By default, there is one for all.
  only: The callers that it is for, by the words in `per`. With `user`, by `tenant` too.
  unless: The callers that it spares.
Downgrade:
  at: The share of the budget from which it serves.
  to: The cheaper model.
Spend:
  time_zone: Where days and months begin, such as `Asia/Shanghai`.
  list_prices: Whether a model without a `price` has that of genai-prices.
  retention: How far back `sidegate usage` goes.
Runaway:
  steps: Steps of one session. 0 turns the guard off.
  tokens: Tokens of one session. 0 turns the guard off.
  repeats: Identical calls. 0 turns the guard off.
  failures: Consecutive turns in which every call to a tool failed. 0 turns the guard off. The default holds only where an admin can approve.
Redaction:
  to_caller: In a model's answer. A list means `mask`, and `replace` is an error. By default, `[phone, national_id, card]`.
  tool_results: In what a tool answers. A list means `mask`, and `replace` is an error.
  to_upstream: In a request to a model. A list means `replace`.
  tool_arguments: In what a tool is sent. A list means `mask`.
  key: "[The secret behind placeholders](../guides/masking.md#the-key), of at least 32 characters. By default, it is generated in the store."
  kinds: "[Kinds of your own](detection.md#your-own-kinds), by name. Each has `patterns`, `words` or both."
  allow: What is never taken for a value.
  analyzer: "[A Presidio analyzer](detection.md#names-and-addresses), for names and addresses."
OwnKind:
  patterns: RE2 expressions.
  words: Words to find, in any case and with any spacing.
AllowList:
  values: Case, spaces and hyphens make no difference.
  patterns: RE2 expressions that match a value whole.
Analyzer:
  url: Its base URL.
  languages: It needs a model for each.
  entities: The entities that it is asked for, and the kind of each. By default, `PERSON` is `name` and `LOCATION` is `address`.
  threshold: The lowest score that counts.
  timeout: For all the texts of one request, answer or result.
Screening:
  phrases: Flag phrases that override instructions.
  invisible: Flag invisible characters.
  mark_results: Tell the model that each tool result is data.
  sensitive: The kinds that make a tainted conversation's `outbound` calls be refused. By default, all.
Memory:
  enabled: Adds the tools `memory.put`, `memory.get`, `memory.list` and `memory.delete`, on an upstream named `memory`. Agents are granted them like any other.
  session_ttl: How long a value of session memory lasts after it was written.
  shared: For an agent, the others that may read its long-term memory.
Knowledge:
  enabled: Adds the tool `memory.search`, which agents are granted like any other.
  embedding: One of `models`, on an upstream of kind `openai`, without a fallback. Without it, search is by words alone.
  file: The SQLite file. By default, `knowledge.db` in `state.dir`.
  url: A PostgreSQL database with pgvector, in place of the file.
Search:
  collections: The [collections](../guides/knowledge.md) that it may search.
  top_k: The most passages that one search gives.
  threshold: The lowest [score](../guides/knowledge.md#ranking) that a passage may have.
Run:
  model: One of `models`, or `auto`.
  instructions: At the top of every prompt.
  constraints: Pinned in every prompt, before those of the request.
  planning: The model chooses each step; or it plans first, and again after a failure; or `flow` is followed.
  flow: "The fixed steps, for `planning: flow`. Each has one of `model`, `tool`, `branch`, `confirm` and `answer`."
  max_steps: The most steps of one run.
  max_depth: The most plans of one run, each made for a failure of the one before.
  max_fan_out: The most calls that a model may ask for at once.
  total_tokens: The most that one run uses, in and out.
  prompt_tokens: The most in one prompt.
  answer_tokens: The most in one of the model's answers.
  downgrade: A cheaper model for a run that has grown long.
  timeout: How long a run may work for one request, without the waits for people. A write is seen to its end.
  retention: How long a run is kept after its last step. At most 7d.
  remember: Saves the answer of a completed run to the user's long-term memory.
Cheaper:
  after_tokens: The tokens that the run has used by then.
  to: One of `models`.
FlowStep:
  id: Names the step, and its result in templates.
  model: What the model is to do in this step.
  output: A JSON Schema of what the model is to give.
  tool: The tool to call.
  arguments: The tool's, with templates.
  branch: A template, whose value chooses among `cases`.
  cases: For each value, the id of the step that follows.
  confirm: A question that the user must say yes to.
  answer: The run's answer, which ends it.
  next: The id of the step that follows, or `end`. By default, the one below.
  otherwise: The step that follows a failure, a no, or a value without a case.
