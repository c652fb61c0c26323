# The description of each key, by the class that has the key. After an edit, run `make schema`.

Agent:
  run: Lets Sidegate [run this agent's loop](../guides/runner.md), at `/agent/v1/run`.
Run:
  model: The model that the run uses. It is one of `models`, or `auto`.
  description: What this agent does, for the model of an agent that may delegate to it.
  instructions: The text at the top of every prompt.
  constraints: The rules that are pinned in every prompt, before those of the request.
  planning: How steps are chosen. With `dynamic`, the model chooses each step. With `plan`, it plans first, and again after a failure. With `flow`, the run follows `flow`.
  flow: "The fixed steps, for `planning: flow`. Each has one of `model`, `tool`, `delegate`, `branch`, `confirm` and `answer`."
  max_steps: The most steps in one run.
  max_depth: The most plans in one run. Each new plan follows a failure of the one before.
  max_fan_out: The most tool calls that a model may ask for at once.
  total_tokens: The most tokens that one run uses, counting input and output.
  prompt_tokens: The most tokens in one prompt.
  answer_tokens: The most tokens in one response of the model.
  downgrade: A cheaper model for a run that has grown long.
  timeout: How long a run may work for one request, not counting waits for people. A write that has started is allowed to finish.
  retention: How long a run is kept after its last step. The maximum is 7d.
  remember: Whether to save the answer of a completed run to the user's long-term memory.
RunDowngrade:
  after_tokens: The tokens that the run uses before the cheaper model takes over.
  to: The cheaper model. It is one of `models`.
FlowStep:
  id: The name of the step, and of its result in templates.
  model: The instruction that the model is given in this step.
  output: A JSON Schema for what the model or the other agent must return.
  tool: The tool to call.
  arguments: The tool's arguments, which may hold templates.
  delegate: The agent that does this step, as a run of its own. It is one of `delegates_to`.
  message: The task for that agent, which may hold templates. The default is the run's own message.
  branch: A template whose value chooses among `cases`.
  cases: The id of the next step for each value of `branch`.
  confirm: A question that the user must say yes to.
  answer: The run's answer, which ends the run.
  next: The id of the next step, or `end`. The default is the step below.
  otherwise: The id of the step that follows a failure, a no, or a value without a case.
