"""A LangGraph agent that works on files and prints its typed output. Its messages go to stderr."""

import sys

from langchain.agents import create_agent
from project import PROMPT, Report, read_file, write_file

model, mode = sys.argv[1:]
graph = create_agent(model, tools=[read_file, write_file], response_format=Report)
question = {"messages": [{"role": "user", "content": PROMPT}]}
if mode == "streamed":  # The model streams only if its messages are asked for.
    events = graph.stream(question, stream_mode=["messages", "values"])
    state = [value for kind, value in events if kind == "values"][-1]
else:
    state = graph.invoke(question)
print([message.content for message in state["messages"]], file=sys.stderr)
print(state["structured_response"].model_dump_json())
