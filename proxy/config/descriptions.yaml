# What an editor shows for each key, by the class that has it. `json_schema.py` reads this.

Config:
  listen: The data port. A product's base URLs become http://<this>/<upstream>.
  mode: In `observe`, what policy or a limit would refuse is recorded, and passes.
  default_agent: Who a caller on loopback is when it sends no Sidegate key.
  memory: The built-in memory tools.
  knowledge: Documents that agents can search.
  drain: How long calls in flight may take after SIGTERM.
  drain_delay: How long new calls are still accepted after SIGTERM, while readiness fails.
  admin: The port for health, metrics, the API and the console.
  state: Where limits, spend and approvals are kept.
  audit: The audit log.
  policy: Your own rules, and the engine that runs them.
  jwt: How users' tokens are verified. Set one of `jwks_url` and `secret`.
  upstreams: Model providers and tool services, by the name that they are mounted at.
  models: By the name that products use. An unlisted model goes to the upstream that was called.
  routes: Which model serves a request. The first rule whose conditions all hold decides.
  failover: How long a model may take before its fallback is tried.
  roles: What the users who have each role may do and see.
  users: Tenants and roles, by the id of a verified or trusted user.
  agents: One for each product. It gets only what is listed.
  tools: Descriptors, by the tool's name. A granted tool that is not listed needs the level `execution`.
  approvals: Calls that wait for a person.
  idempotency: Writes that run once.
  limits: Rates, and calls at once.
  budgets: Money for a day or a month.
  spend: How spend is counted.
  runaway: What one session may do before a person is asked.
  redaction: What is done with sensitive values, in each direction.
  screening: Instructions that are planted in text.
  bounds: The most that the sidecar takes.
Admin:
  listen: The admin port.
  token: The API's bearer token. Without it or `audience`, the API is closed.
  audience: The audience of approvers' and admins' JWTs. Not that of `jwt`.
Bounds:
  body: A request or an inspected answer, before and after decompression.
  event: One event of a stream.
  calls: Calls in flight.
State:
  dir: The folder of a sidecar that has no `redis`.
  redis: The URL of the store that a fleet shares.
  namespace: Sidecars with the same one are one fleet.
  tls: Certificates for Redis.
  sentinel_password: That of Redis Sentinel.
  timeout: For one command.
  lease: How long a dead sidecar's reservations last. At least 1s.
  outage: What happens while Redis is down.
Tls:
  ca_file: The authorities to trust, in PEM, in place of the system's.
  cert_file: The client's certificate, in PEM.
  key_file: The client's key, in PEM.
Outage:
  limits: Whether each sidecar counts on its own, or refuses.
  budgets: For a call under a budget.
  duplicates: For a write that cannot be checked for a duplicate.
  taint: For a call whose taint cannot be read or kept. By default `refuse` if any tool is `untrusted` or `outbound`.
Audit:
  dir: By default, `audit` in `state.dir`.
  retention: A segment is deleted when its newest record is this old.
  segment_size: A segment also ends after a day.
  compress_after: A segment is compressed when its newest record is this old.
  claims: The token claims that are recorded.
  text: Record the user's last words and the model's answer, masked.
  readers: The roles that may read the log through the API. By default, `auditor`.
  key: The secret that keys the chain, of at least 32 characters.
  previous_keys: Earlier keys, with which older records are verified.
  stdout: Also write each record to standard output.
  stream: Also send each record to a Redis Stream. `true` uses `state.redis`.
Stream:
  redis: Its URL. By default, `state.redis`.
  tls: Certificates for that Redis.
  sentinel_password: That of Redis Sentinel.
  max_size: What may wait in Redis for the collector. Beyond it, records wait on each sidecar's disk.
Policy:
  dir: A folder of your Rego, added to the stock policy. Needs `opa` on PATH.
  bundle: In place of `dir`, a file from `sidegate policy build`.
  opa: In place of `dir`, an OPA server's URL.
  token: That server's bearer token.
  timeout: For one decision.
  shadow: Another configuration file, which judges each call too.
Jwt:
  issuer: What `iss` must be.
  audience: What `aud` must be.
  jwks_url: Where the public keys are.
  secret: A shared secret of at least 32 characters.
  jwks_refresh: How long a withdrawn key may go on working.
  user_claim: A claim's name, or a dotted path.
  tenant_claim: A claim's name, or a dotted path.
  roles_claim: A claim's name, or a dotted path such as realm_access.roles.
Upstream:
  kind: A provider's API, `http` for a tool service, `mcp`, or a connector. `memory` is Sidegate's own.
  url: Exactly the base URL that the product used before.
  command: In place of `url`, the program of an MCP server on stdio, and its arguments.
  environment: That program's variables.
  processes: How many copies of that program may run.
  wsdl: A SOAP service's description, as a file or a URL. By default, the `url` with ?wsdl.
  api_key: A provider's key.
  auth: The credentials that it is sent. Without any, a tool service gets the caller's own.
  env: The variable that `sidegate run` sets to this upstream's new address.
  listen: A port of its own, for code that cannot take a path prefix.
  passthrough: Paths that are relayed uninspected, such as /files or /audio/*.
  barred: Kinds of value that it must not receive.
  stream_usage: Ask a Chat Completions stream for its usage.
  responses: Whether it has the Responses API. By default, that is found out.
  max_tokens_key: Where a cap goes in Chat Completions. By default, that depends on its host.
  api_version: Makes calls that are routed here use Azure's paths, with this api-version.
  unknown_ids: For stored ids and MCP sessions that were not made through this sidecar.
  timeouts: There is no total timeout.
  breaker: When a failing upstream is paused.
  pace: The rate at which calls are let through to it.
BearerAuth:
  type: The kind of credentials.
  token: Sent as a bearer token.
BasicAuth:
  type: The kind of credentials.
  username: For HTTP Basic authentication.
  password: For HTTP Basic authentication.
HeaderAuth:
  type: The kind of credentials.
  name: The header's name.
  value: The header's value.
HmacAuth:
  type: The kind of credentials.
  secret: Signs the timestamp, the method, the path and the body.
  header: Carries the signature.
  timestamp_header: Carries the Unix time.
Timeouts:
  connect: Connecting, with the TLS handshake.
  first_byte: Until the first output.
  idle: Silence after that.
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
  drop: Top-level members of a request that it is not sent.
  price: For a million tokens. By default, the list price.
  breaker: In place of the upstream's settings.
Price:
  input: For a million tokens of input.
  output: For a million tokens of output.
  cached: For a million that are read from the cache. By default, as `input`.
  cache_write: For a million that are written to the cache. By default, as `input`.
  cache_write_1h: For a million that are cached for an hour. By default, as `cache_write`.
Route:
  name: For the audit record.
  when: Conditions that must all hold.
  model: By default, the one that was asked for.
  split: In place of `model`, a weight for each of several.
  fallback: In place of the model's own. [] turns them off.
  max_tokens: A cap on the output.
  failover: In place of the top-level settings.
When:
  task: Patterns for X-Sidegate-Task.
  intent: Patterns for X-Sidegate-Intent.
  agent: Patterns for the agent.
  tenant: Patterns for a trusted tenant.
  model: Patterns for the model that was asked for.
  min_prompt_tokens: Estimated at 3.5 bytes a token.
  max_prompt_tokens: Estimated at 3.5 bytes a token.
  findings: The request holds a value of one of these kinds.
  api: Whether the rule is for prompts or for embeddings.
Failover:
  attempts: Models that one request may be sent to.
  first_byte: For a stream to start, while there is a fallback.
  whole_answer: For an unstreamed answer to end, while there is a fallback.
  deadline: For all attempts of a call.
Role:
  level: A user has the highest level of their roles.
  reveal: Kinds of value that are not masked or blocked for this role.
User:
  tenant: No header can change it.
  roles: Names under `roles`.
Agent:
  key: Starts with sg-. Optional for the default agent.
  mode: By default, the file's.
  trust_user: Believe the user and the tenant that the product names.
  require_jwt: Refuse a call without a user's token.
  knowledge: What it may search, and how much it is given.
  run: Lets Sidegate run this agent's loop, at /agent/v1/run.
  baggage: Also read context from W3C baggage.
  models: Patterns of the models that it may call.
  tools: Patterns of the tools that it may use.
  deny_tools: Patterns that override `tools`.
  roles: If any are listed, only users with one of them may use the agent.
  level: The most that it may do, whoever the user is.
  default_model: Serves a request for the model `auto`.
  simple_model: Serves it instead for one of `simple_intents`.
  simple_intents: Values of X-Sidegate-Intent.
  max_tokens: A cap on the output of each of its calls.
  budget: What it may spend.
  bulkhead: Its calls in flight in one sidecar.
  priority: The lower is shed first.
  runaway: In place of the top-level settings.
Bulkhead:
  concurrent: Calls in flight. By default, three quarters of `bounds.calls`, or all for a lone agent.
  queue: How many more may wait.
  wait: For how long.
Tool:
  aliases: What the product already calls it.
  description: What a model is told.
  version: The name of the default version.
  enabled: If false, it is refused to everybody.
  parameters: A JSON Schema that its arguments must fit.
  returns: A JSON Schema that its result must fit.
  bind: Parameters that are always the caller's tenant or user.
  upstream: Leave it out for a tool that the product runs in its own process.
  request: For `http`, a method and a path below the upstream's `url`.
  query: For `http`, the arguments that go in the query.
  headers: For `http`, the argument that goes in each header.
  body: For `http`, the argument that is the whole body.
  encoding: For `http`, that of the body.
  statement: For `sql`, one statement.
  writes: For `sql`, whether the statement may write.
  publish: For `queue`, where the message goes.
  operation: For `soap`, its name in the WSDL.
  remote_name: For `mcp`, what the server calls it. By default, what follows the first dot of its name.
  answer: Where the service's own envelope holds things.
  permission: The level that the user and the agent both need.
  roles: If any are listed, the user needs one of them.
  context: Labels that the call must carry, all of them.
  requires_confirmation: Each call waits for a person.
  approvers: Who may approve. By default, an admin.
  untrusted: A stranger may have written its result, which then taints the conversation.
  outbound: It can send data to a stranger.
  result_fields: What to hide or mask in its result, by dotted path.
  idempotent: Whether sending it twice is harmless. By default, true for GET, HEAD, OPTIONS and a query.
  timeout: For one attempt.
  retry: Without it, nothing is retried.
  breaker: In place of the upstream's settings.
  resumes: How often a failed call can be resumed.
  page_size: Rows on a page, 20 by default. 0 turns paging off.
  cache: How long a result is reused.
  sensitive: Names of arguments and results that are never recorded.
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
  backoff: How the delay grows.
  attempts: The first among them.
  delay: Before the first retry.
  max_delay: The longest delay.
Approvals:
  wait: How long a caller waits for a person. 0s answers at once.
  expires: How long a held call can be sent, and then how long its result is kept.
  webhook: Where new approvals are announced.
  loopback: Which of a fleet's sidecars may send an approved call to a tool on loopback.
Webhook:
  url: Each new approval is posted here.
  secret: Signs what is posted.
Idempotency:
  retention: How long a key and its result are kept.
  duplicate_window: How long an identical write without a key needs approval. 0s turns that off.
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
  only: The callers that it is for.
  unless: The callers that it spares.
Downgrade:
  at: The share of the budget from which it serves.
  to: The cheaper model.
Spend:
  time_zone: Where days and months begin, such as Asia/Shanghai.
  list_prices: Whether a model without a `price` has its list price.
  retention: How far back `sidegate usage` goes.
Runaway:
  steps: Steps of one session. 0 turns the guard off.
  tokens: Tokens of one session. 0 turns the guard off.
  repeats: Identical calls. 0 turns the guard off.
  failures: Failures of tools. 0 turns the guard off, as is the default if nobody can approve.
Redaction:
  to_caller: Kinds to mask in a model's answer, or an action for each. By default phone, national_id and card.
  tool_results: Kinds to mask in what a tool answers, or an action for each.
  to_upstream: Kinds to replace in a request to a model, or an action for each.
  tool_arguments: Kinds to mask in what a tool is sent, or an action for each.
  key: The secret behind placeholders, of at least 32 characters. By default, it is generated in the store.
  kinds: Kinds of your own, by name.
  allow: What is never taken for a value.
  analyzer: A Presidio analyzer, for names and addresses.
OwnKind:
  patterns: RE2 expressions.
  words: Words to find as they are written.
AllowList:
  values: As they are written.
  patterns: RE2 expressions.
Analyzer:
  url: Its base URL.
  languages: It needs a model for each.
  entities: The entities that it is asked for, and the kind of each.
  threshold: The lowest score that counts.
  timeout: For all the texts of one request, answer or result.
Screening:
  phrases: Flag phrases that override instructions.
  invisible: Flag invisible characters.
  mark_results: Tell the model that each tool result is data.
  sensitive: The kinds that make a tainted conversation's `outbound` calls be refused. By default, all.
Memory:
  enabled: Adds the tools memory.put, memory.get, memory.list and memory.delete, which agents are granted like any other.
  session_ttl: How long a value of session memory lasts after it was written.
  shared: For an agent, the others that may read its long-term memory.
Knowledge:
  enabled: Adds the tool memory.search, which agents are granted like any other.
  embedding: One of `models`, on an upstream of kind openai. Without it, search is by words alone.
  file: The SQLite file. By default, knowledge.db in `state.dir`.
  url: A PostgreSQL database with pgvector, in place of the file.
Search:
  collections: Those that it may search.
  top_k: The most passages that one search gives.
  threshold: The lowest score that a passage may have, from 0 to 1.
Run:
  model: One of `models`, or auto.
  instructions: At the top of every prompt.
  constraints: Pinned in every prompt, before those of the request.
  planning: The model chooses each step; or it plans first, and again after a failure; or `flow` is followed.
  flow: The fixed steps, for `planning` flow.
  max_steps: The most steps of one run.
  max_depth: The most plans of one run, each made for a failure of the one before.
  max_fan_out: The most calls that a model may ask for at once.
  total_tokens: The most that one run uses, in and out.
  prompt_tokens: The most in one prompt.
  answer_tokens: The most in one of the model's answers.
  downgrade: A cheaper model for a run that has grown long.
  timeout: How long a run may work for one request.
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
  next: The id of the step that follows, or end. By default, the one below.
  otherwise: The step that follows a failure, a no, or a value without a case.
