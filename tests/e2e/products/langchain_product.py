"""A LangChain agent. The model comes from the command line, as in `openai:small`."""

import sys

from crm import run_tool
from langchain.agents import create_agent


def get_order(id: str) -> str:
    """Looks an order up."""
    return run_tool("get_order", {"id": id})


def export_customers() -> str:
    """Exports every customer."""
    return run_tool("export_customers", {})


for model in sys.argv[1:]:
    agent = create_agent(model, tools=[get_order, export_customers], system_prompt="Be brief.")
    question = {"messages": [{"role": "user", "content": "Where is order 7?"}]}
    print(agent.invoke(question)["messages"][-1].text)
    chunks = [
        chunk
        for chunk, about in agent.stream(question, stream_mode="messages")
        if about["langgraph_step"] == 3
    ]
    print("".join(chunk.text for chunk in chunks))
