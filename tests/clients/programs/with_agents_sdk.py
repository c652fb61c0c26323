"""An OpenAI Agents SDK agent that works on files and prints its typed output."""

import asyncio
import sys
from contextlib import AsyncExitStack

from agents import Agent, Runner, add_trace_processor, function_tool
from agents.mcp import MCPServerStreamableHttp
from agents.tracing.processors import BatchTraceProcessor, ConsoleSpanExporter
from project import PROMPT, Report, read_file, write_file


async def main(model, mode, mcp_url=None):
    # It prints whatever the default processor posts to OpenAI.
    traces = BatchTraceProcessor(ConsoleSpanExporter())
    add_trace_processor(traces)
    async with AsyncExitStack() as stack:
        agent = Agent(name="Analyst", model=model, output_type=Report)
        agent.tools = [function_tool(read_file), function_tool(write_file)]
        if mcp_url:
            agent.mcp_servers = [await stack.enter_async_context(MCPServerStreamableHttp({"url": mcp_url}))]
        if mode == "streamed":
            result = Runner.run_streamed(agent, PROMPT)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, PROMPT)
    traces.shutdown()
    print(result.final_output.model_dump_json())


asyncio.run(main(*sys.argv[1:]))
