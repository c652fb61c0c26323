"""A pydantic-ai agent that works on files and prints its typed output. Its thinking goes to stderr."""

import asyncio
import sys

from project import PROMPT, Report, read_file, write_file
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ThinkingPart


async def main(model, mode, mcp_url=None):
    toolsets = [MCPToolset(mcp_url)] if mcp_url else []
    agent = Agent(model, tools=[read_file, write_file], toolsets=toolsets, output_type=Report)
    if mode == "streamed":
        async with agent.run_stream(PROMPT) as result:
            report = await result.get_output()
    else:
        result = await agent.run(PROMPT)
        report = result.output
    parts = [part for message in result.all_messages() for part in message.parts]
    print([part.content for part in parts if isinstance(part, ThinkingPart)], file=sys.stderr)
    print(report.model_dump_json())


asyncio.run(main(*sys.argv[1:]))
