# The description of each key, by the class that has the key. Editors and docs/reference/configuration.md
# show it. A feature or an app describes its keys in a file of this name in its own folder.
# Links are relative to docs/reference/, and an editor gets only their text. After an edit, run `make schema`.

Config:
  listen: The address of the data port. A product's base URLs become `http://<this>/<upstream>`.
  public_url: The URL at which browsers and clients reach the data port from outside, such as `https://gateway.example` behind an ingress. Sign-in and the links in responses use it.
  mode: Whether refusals are enforced. In [`observe`](../start/adoption.md#observe-mode), a call that policy or a limit would refuse is recorded, and passes.
  default_agent: The agent that a caller on loopback counts as when it sends no Sidegate key.
  drain: How long calls in flight may take after SIGTERM. The default is below Kubernetes' usual 30 s.
  drain_delay: How long new calls are still accepted before the drain, while readiness fails. Set it for a load balancer, or for a product that stops at the same time.
  admin: The settings of [the admin port](../guides/operations.md#the-admin-port), which serves health checks, metrics, the admin API and the console.
  state: Where limits, spend and approvals are stored. The keys from `namespace` to `lease` apply only to Redis.
  audit: The settings of [the audit log](../guides/audit.md).
  policy: The source of [your own rules](../guides/policy.md), and the engine that runs them. Set at most one of `dir`, `bundle` and `opa`.
  jwt: How [users' tokens](../guides/identity.md#tokens) are verified. Set one of `jwks_url` and `secret`.
  upstreams: The model providers and tool services, by name. The product replaces an upstream's `url` with `http://127.0.0.1:7070/<name>`. The names `tools`, `mcp`, `approvals`, `resume` and `agent` are reserved.
  models: The models, by the name that products, grants and [routes](../guides/routing.md) use. A model that is not listed goes to the upstream that the product called.
  routes: A list of rules that choose [which model serves](../guides/routing.md#which-model-serves) a request. The first rule whose conditions all hold decides.
  failover: How long a model may take before its [fallback](../guides/routing.md#fallback) is tried.
  roles: What the users who have each role may do and see, by the role's name.
  users: The tenant and roles of each [verified or trusted](../guides/identity.md#users) user, by the user's id.
  agents: The agents, by name. Each product is one agent, and gets only what its entry lists.
  tools: The [tool descriptors](../guides/tools.md), by name. A tool is known by its name, by that name with underscores for dots (model APIs forbid dots), and by its aliases. Two tools with the same name are an error. A granted tool that is not listed keeps the name that the product gives it, and needs the level `execution`.
  schemas: "The JSON Schemas that [tools share](../guides/tools.md#shared-schemas), by name. `parameters` and `returns` refer to one as `$ref: '#/schemas/<name>'`."
  bounds: The largest bodies and the most calls that the sidecar accepts. [Other bounds](requests.md#bounds) are fixed.
Admin:
  listen: The address of the admin port.
  token: The bearer token of the admin API. Without it or `audience`, the API is closed.
  audience: The audience of [approvers' and admins' JWTs](../guides/approvals.md#who-may-approve). It must differ from `jwt.audience`.
Bounds:
  body: The largest request or inspected response, both before and after decompression. A response with embeddings may be larger.
  event: The largest event in a stream.
  media: The largest request or response of [a media API](../guides/media.md#size), with its images and sound.
  file: The largest [file](../guides/files.md#bounds) that is uploaded or downloaded.
  spool: The most disk for the files that are being inspected, of which one caller may take half.
  calls: The most calls in flight.
  sockets: The most [inspected WebSockets](../guides/realtime.md) that one agent has open.
State:
  dir: The folder in which a sidecar [stores its state](../guides/operations.md#what-is-stored). With `redis`, the folder still holds the journal and `fleet.db`.
  key: The secret that [encrypts](../guides/encryption.md) stored tokens, arguments and results, or a list of them. The first encrypts, and all decrypt. Each has at least 32 random characters. The default is the variable `SIDEGATE_STATE_KEY`, and without that a single sidecar generates a key.
  redis: The URL of [the Redis that a fleet shares](../guides/fleet.md).
  namespace: The name of the fleet. Sidecars with the same namespace share their state.
  tls: The certificates for the connection to Redis.
  sentinel_password: The password of Redis Sentinel.
  timeout: How long one Redis command may take.
  lease: How long a dead sidecar's reservations last. The minimum is 1s.
  outage: What happens to calls [while Redis is down](../guides/fleet.md#when-redis-is-down).
Tls:
  ca_file: A PEM file of the certificate authorities to trust, in place of the system's.
  cert_file: A PEM file with the client's certificate.
  key_file: A PEM file with the client's key.
Outage:
  limits: Whether each sidecar counts limits on its own, or refuses the calls under them.
  budgets: What happens to a call under a budget.
  duplicates: What happens to a write that cannot be checked for a duplicate.
  suspensions: What happens to every call while Redis has not responded since startup, so that the sidecar knows only the [suspensions](../guides/emergency-stop.md#when-redis-is-down) in its own folder.
  taint: What happens to a call whose [taint](../guides/injection.md#taint) cannot be read or stored. The default is `refuse` if any tool is `untrusted` or `outbound`, and otherwise `allow`. A call that a [data label](data-labels.md#when-the-store-is-down) could change is refused unless this is set to `allow`.
Audit:
  dir: The folder of the log. The default is `audit` in `state.dir`.
  retention: How long records are kept. A segment is deleted when its newest record is this old.
  segment_size: The size at which a segment ends. A segment also ends after a day.
  compress_after: When a segment is compressed, measured as the age of its newest record.
  claims: The claims of a user's token that are recorded.
  text: Whether to record the user's last message and the model's response. Each is masked, and cut to 2,000 characters.
  readers: The roles that may [read the log through the API](../guides/console.md#who-sees-what). The default is `auditor`.
  key: A secret of at least 32 characters that [signs the log](../guides/audit-integrity.md#a-key).
  previous_keys: The earlier keys that signed records which are still kept.
  stdout: Whether to write each record to [standard output](../guides/audit-integrity.md#sinks) too.
  stream: Whether to send each record to [a Redis Stream](../guides/audit-integrity.md#one-log-for-a-fleet) too. It is off by default. Write `true` to use `state.redis`, or give the keys below.
Stream:
  redis: The URL of another Redis. The default is `state.redis`, with its `tls` and `sentinel_password`.
  tls: The certificates for the connection to that Redis.
  sentinel_password: The password of that Redis's Sentinel.
  max_size: How much may wait in Redis for the collector. Further records wait on each sidecar's disk.
Policy:
  dir: A folder of your Rego, which is added to the stock policy. It needs `opa` on PATH.
  bundle: A file from [`sidegate policy build`](../guides/policy.md#bundles), in place of `dir`.
  opa: The URL of an OPA server, in place of `dir`.
  token: The bearer token for that server.
  timeout: How long one decision may take.
  shadow: Another configuration file, by which [each call is evaluated too](../start/adoption.md#shadow).
Jwt:
  issuer: The value that `iss` must have.
  audience: The value that `aud` must have. In an access token without `aud`, `client_id` must have it.
  jwks_url: The URL of the public keys. They may be RSA, ECDSA or EdDSA keys.
  secret: A shared secret of at least 32 characters, for HS256, HS384 and HS512.
  jwks_refresh: How often the public keys are fetched again, and so how long a withdrawn key may still work.
  user_claim: The claim that holds the user's id, as a name or a dotted path.
  tenant_claim: The claim that holds the tenant, as a name or a dotted path.
  roles_claim: The claim that holds the roles, as a name or a dotted path such as `realm_access.roles`.
Upstream:
  kind: The protocol that the upstream speaks. It is a provider's API, `http` for a tool service, [`mcp`](../guides/mcp.md), or a [connector](../guides/connectors.md). `openai` also covers Azure and any compatible server, and `bedrock` is Amazon Bedrock's runtime API. `memory` is reserved for Sidegate.
  url: Exactly the base URL that the product used before. It is required, unless there is a `command`.
  command: The program and arguments of an [MCP server on stdio](../guides/mcp.md#servers-on-stdio), in place of `url`.
  environment: The environment variables of that program.
  processes: How many copies of that program may run. When none is [idle](mcp.md#stdio-processes), a new client gets `BUSY`.
  wsdl: The description of a SOAP service, as a file or as a URL of the same origin. The default is the `url` with `?wsdl`.
  api_key: The provider's API key.
  auth: The credentials that Sidegate sends to the upstream. A provider may take them in place of `api_key`. Without `auth`, an `http`, `mcp` or `soap` upstream gets the caller's own credentials, except on calls through `/mcp`. It never gets a Sidegate key.
  env: The environment variable that `sidegate run` sets to this upstream's new address.
  listen: A port for this upstream alone, without the `/<name>` prefix. Use it for code that cannot take a prefix.
  passthrough: The [paths that are relayed uninspected](requests.md#passthrough), such as `/files` or `/audio/*`.
  stream_usage: Whether to ask a Chat Completions stream for its usage. A server that rejects `stream_options` by name is [asked again without it](model-apis.md#token-usage).
  responses: Whether the upstream has the Responses API. If it does not, such calls are [translated](translation.md). By default, Sidegate finds out by itself.
  max_tokens_key: The key under which the upstream reads [a cap on the output](failover.md#the-output-cap) in Chat Completions. The default is `max_completion_tokens` for the hosts of OpenAI and Azure, and otherwise `max_tokens`.
  api_version: Azure's `api-version`. With it, calls that are routed to this upstream use Azure's paths.
  unknown_ids: What happens to [stored ids](../guides/models.md#stored-ids) and MCP sessions that were not made through this sidecar.
  timeouts: How long each phase of a call may take. There is no total timeout.
Timeouts:
  connect: How long connecting may take, including the TLS handshake.
  first_byte: How long to wait for the first output. Comments in a stream do not count. An unstreamed response has no output until it is finished.
  idle: The longest silence after the first output. It also bounds a caller that stops reading.
Deployment:
  upstream: The name of the upstream that has the key, the region or the server. It must be a provider.
  id: The provider's name for the model there. The default is the model's `id`.
  weight: The deployment's share of the conversations, relative to the others. At 0 it gets no new ones.
Model:
  upstream: The name of the upstream that serves the model. It must be a provider.
  deployments: Several upstreams that share the model's requests, in place of `upstream`.
  id: The provider's name for the model. The default is its name here.
  fallback: The models to try when this one fails.
  max_tokens: A cap on the model's output.
  drop: The top-level members of a request that are [not sent](translation.md) to this model.
  profile: What the model accepts, where its [built-in profile](model-profiles.md) is wrong or missing.
Profile:
  like: The id of a known model whose profile applies, for a deployment with a name of its own.
  served_by: Who runs the server, if its host does not show that. A `gateway` adapts requests itself.
  context_window: The most tokens of a prompt and its response together.
  max_output_tokens: The most tokens that the model writes. A higher cap is lowered to it.
  cap_key: The key under which Chat Completions reads the cap.
  takes_stream_usage: Whether a stream may be asked for its usage.
  takes_unknown_betas: Whether a request that is routed to Claude on Bedrock or Vertex AI keeps the beta flags that Sidegate does not know.
  has_chat: Whether the model is served on Chat Completions.
  has_responses: Whether the model is served on the Responses API.
  tools_on_chat: When Chat Completions takes tools. Any other request with tools goes to Responses.
  additional_fields: How Converse takes thinking and `top_k` in `additionalModelRequestFields`. The last three name the member for an effort.
  sampling: The sampling settings that the model takes.
  sampling_with_thinking: The sampling settings that it also takes while it thinks.
  takes_temperature_with_top_p: Whether it takes both of these in one request.
  max_temperature: The highest temperature. A higher one is lowered to it.
  min_top_p_with_thinking: The lowest `top_p` that the model takes while it thinks.
  max_stop_sequences: How many stop sequences the model takes.
  thinks: When the model thinks.
  efforts: The reasoning efforts that it takes. Another becomes the next higher one, or else the highest.
  max_effort_on_chat: The highest effort that Chat Completions takes.
  max_effort_without_thinking: The highest effort that Messages takes while thinking is off.
  takes_thinking_budget: Whether the model takes a number of tokens for its thinking.
  min_thinking_budget: The smallest thinking budget.
  max_thinking_budget: The largest thinking budget.
  takes_adaptive_thinking: Whether Messages takes thinking of the type `adaptive`.
  thinking_switch: The member that turns thinking on and off. With `effort`, the effort `none` turns it off.
  thinks_only_in_streams: Whether thinking must be off in a request that is not streamed.
  takes_reasoning_summary: Whether a request that is translated into Responses may ask for a summary of the thinking.
  reasoning_key: The member in which Chat Completions takes an earlier turn's reasoning back.
  needs_reasoning_back: Whether the model rejects a tool loop in which a turn lacks its reasoning.
  signs_thinking: Whether Messages verifies the signature of a thinking block.
  binds_thinking: Whether Messages rejects a thinking block once anything before it has changed.
  needs_call_signatures: Whether a turn of calls needs a thought signature, as at Gemini.
  tool_kinds: The kinds of tools that the model takes on OpenAI's APIs.
  forced_calls: When the model takes a tool choice that demands a call. `unnamed` is one that names no tool.
  tool_name_characters: The characters of a tool's name, such as `a-zA-Z0-9_-`.
  tool_name_first_characters: The characters with which a tool's name may begin.
  max_tool_name_length: The most characters in a tool's name.
  call_ids: The form of a call's id. `mistral` is nine letters and digits, and `kimi` is `functions.NAME:INDEX`.
  max_call_id_length: The most characters in a call's id.
  schema_dialect: Whose subset of JSON Schema the model takes.
  takes_schema_references: Whether the model follows a `$ref` in a tool's schema on Converse. If not, each is written out.
  takes_strict_tools: Whether a tool may be `strict`.
  json_output: The strongest demand for JSON that the model enforces. With `prompt` it is only asked.
  takes_json_with_tools: Whether it takes a demand for JSON beside tools.
  system_messages: Where the model takes system messages. Any other goes into the user's turn.
  takes_developer_role: Whether Chat Completions takes the role `developer`.
  takes_any_role_order: Whether a user's message may follow a tool's, and an assistant's may come last.
  takes_prefill: Whether Messages, Gemini or Converse continues an answer that the request begins.
  takes_images: Whether the model reads images.
  takes_documents: Whether the model reads files such as PDFs.
  takes_audio: Whether the model takes audio.
  takes_video: Whether Converse takes a video.
  takes_files_in_results: Whether Gemini or Converse takes files inside a tool's result.
  cache_marks: The member that marks a part of the prompt for the provider's cache.
  cache_points: Where Converse takes a cache point. `calls` is the place after a tool's call or its result.
  caches_for_an_hour: Whether a cache point on Converse may ask for an hour.
  hints: The optional members that the server takes.
Route:
  name: The rule's name in the audit record. The default is `routes[<position>]`.
  when: The conditions that must all hold. A condition that is left out holds for any request.
  model: The model that serves the request. The default is the model that was requested.
  split: A weight for each of several models, in place of `model`.
  fallback: The fallback models, in place of the model's own. `[]` turns fallback off.
  max_tokens: A cap on the output.
  failover: The failover settings for this rule, in place of the top-level ones.
When:
  task: Patterns for `X-Sidegate-Task`.
  intent: Patterns for `X-Sidegate-Intent`.
  agent: Patterns for the agent.
  tenant: Patterns for a [trusted](../guides/identity.md#users) tenant. A tenant that is not trusted never matches.
  model: Patterns for the model that was requested.
  min_prompt_tokens: The smallest prompt that matches. Its size is estimated at 3.5 bytes a token, without inline files.
  max_prompt_tokens: The largest prompt that matches, estimated in the same way.
  findings: Matches a request that holds a value of one of these [kinds](detection.md#kinds).
  api: The kind of call that matches, so that a rule for prompts never takes an embedding or an image. Calls that count tokens follow `generate`.
Failover:
  attempts: The most models that one request may be sent to.
  first_byte: How long a stream may take to start, while a fallback remains. It also bounds each silence before the first content. By default only the upstream's `timeouts` apply, since a model may reason in silence.
  whole_answer: How long an unstreamed response may take, while a fallback remains. By default only the upstream's `timeouts` apply.
  deadline: How long all attempts together may take, for a call that has a rule or a fallback.
Role:
  level: The level that the role gives. A user has the highest level of their roles.
User:
  tenant: The user's tenant. No header can change it.
  roles: The user's roles, as named under `roles`.
Agent:
  key: "The agent's Sidegate key, which starts with `sg-`, or a list of keys [for rotation](../guides/keys.md#rotating-a-key). An agent without one is reached by [issued keys](../guides/keys.md), or as the default agent."
  mode: The mode for this agent. The default is the top-level `mode`.
  trust_user: Whether to [believe the user and the tenant](../guides/identity.md#users) that the product names.
  require_jwt: Whether to refuse a call that has no user's token.
  baggage: Whether to read [context](../guides/identity.md#context) from W3C baggage too.
  models: Patterns for the models that the agent may call.
  tools: Patterns for the tools that the agent may use.
  deny_tools: Patterns for the tools that the agent may not use. They override `tools` and `output_tools`.
  direct_access: The [ways around the sidecar](../guides/realtime.md#client-secrets-and-calls) that the agent may open for a browser or a telephone.
  output_tools: Patterns for the tools by which a model [delivers its output](../guides/models.md#output-tools). They replace the default list.
  roles: The roles of which a user needs one to use the agent. If none is listed, any user may.
  level: The highest level that the agent has, whoever the user is.
  default_model: The model that serves a request for the model `auto`.
  simple_model: The model that serves `auto` instead, when the intent is one of `simple_intents`.
  simple_intents: The values of `X-Sidegate-Intent` that choose `simple_model`.
  max_tokens: A cap on the output of each of the agent's calls.
Tool:
  aliases: Other names for the tool, such as the one that the product already uses.
  description: The description that a model is given.
  version: The name of the default [version](../guides/tools.md#versions).
  enabled: Whether the tool can be called. A disabled tool is refused to everybody.
  parameters: A JSON Schema that the arguments [must fit](../guides/tools.md#validation).
  returns: A JSON Schema that the result must fit.
  bind: The parameters that are always set to the caller's tenant or user.
  upstream: The upstream that runs the tool. For a tool that the product runs in its own process, leave out this key and those for the upstream's kind.
  request: For `http`, a method and a path below the upstream's `url`, such as `POST /orders/{order_id}/cancel`.
  query: For `http`, the arguments that [go in the query](tools.md#http-requests).
  headers: For `http`, the argument that goes in each header.
  body: For `http`, the argument that is the whole body.
  encoding: For `http`, the encoding of the body.
  brackets: For `http`, the fields of the query or form whose lists are [written with brackets](../guides/tools.md#queries-and-forms), as `expand[]=a`. Other lists repeat the name.
  statement: For `sql`, the one statement to run.
  writes: For `sql`, whether the statement may write.
  publish: For `queue`, where the message goes.
  operation: For `soap`, the operation's name in the WSDL.
  remote_name: For `mcp`, the server's name for the tool. The default is what follows the first dot of the tool's name.
  answer: For `http` and `soap`, where [the service's own envelope](../guides/tools.md#the-envelope) holds its status and data.
  permission: The level that the user and the agent both need.
  roles: The roles of which the user needs one. If none is listed, no role is needed.
  context: The labels that a call must carry. It needs all of them.
  idempotent: Whether sending a call twice is harmless. The default is true for GET, HEAD, OPTIONS and an SQL query.
  timeout: How long one attempt may take. It replaces the upstream's `first_byte` and `idle`.
  retry: How a failed call is retried. Without this key, [nothing is retried](../guides/tools.md#retries).
  page_size: The number of rows on a [page](../guides/tools.md#pages). The default is 20, and 0 turns paging off.
  sensitive: The names of the arguments and result fields that are never recorded, besides [those that Sidegate recognises](tools.md#secret-arguments).
  audit: How much of a call is recorded. `minimal` leaves out the arguments, and `full` adds the result.
Publish:
  exchange: The exchange, for AMQP.
  routing_key: The routing key, for AMQP.
  stream: The stream, for Redis.
Envelope:
  code: The dotted path of the service's own status code.
  ok: The codes that mean success.
  message: The dotted path of the service's message.
  data: The dotted path of the service's data.
Retry:
  backoff: How the delay grows. `exponential` has jitter.
  attempts: The number of attempts, including the first.
  delay: The delay before the first retry.
  max_delay: The longest delay.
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
