# The description of each key, by the class that has the key. After an edit, run `make schema`.

Config:
  approvals: The settings for [calls that wait for a person](../guides/approvals.md).
  idempotency: The settings that make [a write run once](../guides/approvals.md#idempotency-keys).
Tool:
  requires_confirmation: Whether each call [waits for a person](../guides/approvals.md) to approve it.
  approvers: The users [who may approve](../guides/approvals.md#who-may-approve) a call. The default is an admin.
  resumes: How many times a failed call can be [resumed](../guides/tools.md#resuming). 0 forbids resuming.
Approvers:
  user: Whether the user whom the call is for may approve it.
  roles: The roles that let another user approve the call.
Approvals:
  wait: How long a caller waits for a person. With `0s`, Sidegate responds at once.
  expires: How long a call that waits for approval can still be sent, and then how long its result is kept.
  webhook: Where new approvals are [announced](../guides/approvals.md#the-webhook).
  loopback: Which of a fleet's sidecars may send an approved call to a tool on loopback. With `own_agent`, only a sidecar whose `default_agent` made the call may.
Webhook:
  url: The URL to which each new approval is posted.
  secret: The secret that signs each post.
Idempotency:
  retention: How long an idempotency key and its result are kept.
  duplicate_window: How long after a write an identical one without a key needs approval. Repeats that are refused or wait for approval do not extend it. `0s` turns the check off.
