"""Chooses the next steps of a run where the model decides: one at a time, or by a plan. See also `flows`."""

from proxy.apps.runner.choices import Chooser, Offer, own_tools
from proxy.apps.runner.config import ASK, FINISH, PLAN, READ
from proxy.apps.runner.config import Run as Settings
from proxy.apps.runner.record import Run, Step, Stop

_PLAN_FIRST = "Plan the calls that are still needed, with agent_plan. Leave out what is already done."
_ANSWER_NOW = "The plan has been carried out. Give the final answer."


def note_output(run: Run, new_steps: list[Step]) -> None:
    """Completes the run, by raising Stop, if the last new step is a final answer."""
    if new_steps and new_steps[-1].kind == "model" and new_steps[-1].status == "ok":
        run.answer, run.output = run.answer or new_steps[-1].result["answer"], new_steps[-1].result["output"]
        raise Stop("completed")


async def step_by_step(run: Run, chooser: Chooser, tools: Offer) -> None:
    await chooser.choose(tools | own_tools(ASK, READ, FINISH, output=run.schema), output=run.schema)


def note_progress(run: Run, new_steps: list[Step], settings: Settings) -> None:
    """Advances the run's plan past the new steps. A planned call that fails ends the plan."""
    if plans := [step for step in new_steps if step.kind == "plan" and step.status == "ok"]:
        run.plan = plans[-1].arguments["steps"]
    elif run.plan and any(step.status != "ok" for step in new_steps):
        run.plan = None
    elif run.plan and any(step.kind in ("tool", "delegate") for step in new_steps):
        run.plan = run.plan[1:]
    made = sum(step.kind == "plan" and step.status == "ok" for step in run.steps)
    if run.plan is None and made >= settings.max_depth:
        raise Stop("partial", "MAX_DEPTH", f"Each of the run's {made} plans met a failure.")


async def by_a_plan(run: Run, chooser: Chooser, tools: Offer) -> None:
    """Asks the model for a plan, for the plan's next call, or for the final answer."""
    names = {chooser.listed_name(name): name for name in tools}
    if run.plan and run.plan[0]["tool"] not in names:  # The tool was withdrawn during a pause.
        run.plan = None
    if run.plan is None and tools:
        offer = own_tools(PLAN, ASK, READ, FINISH, output=run.schema)
        offer[PLAN]["description"] += "".join(
            f"\n{name}: {tools[own]['description']}" for name, own in names.items()
        )
        offer[PLAN]["parameters"]["properties"]["steps"]["items"]["properties"]["tool"]["enum"] = list(names)
        await chooser.choose(offer, _PLAN_FIRST, run.schema)
    elif run.plan:
        name, purpose = run.plan[0]["tool"], run.plan[0]["purpose"]
        offer = {names[name]: tools[names[name]]} | own_tools(ASK, READ)
        await chooser.choose(offer, f"The next step of the plan is to call {name}: {purpose}")
    else:
        await chooser.choose(own_tools(READ, FINISH, output=run.schema), _ANSWER_NOW, run.schema)
