"""An OpenAI Agents SDK agent, which speaks Responses. The model comes from the command line."""

import asyncio
import sys

from agents import Agent, Runner, function_tool
from crm import run_tool


@function_tool
def get_order(id: str) -> str:
    """Looks an order up."""
    return run_tool("get_order", {"id": id})


@function_tool
def export_customers() -> str:
    """Exports every customer."""
    return run_tool("export_customers", {})


async def main():
    for model in sys.argv[1:]:
        agent = Agent(
            name="Support", instructions="Be brief.", model=model, tools=[get_order, export_customers]
        )
        print((await Runner.run(agent, "Where is order 7?")).final_output)
        streamed = Runner.run_streamed(agent, "Where is order 7?")
        async for _ in streamed.stream_events():
            pass
        print(streamed.final_output)


asyncio.run(main())
