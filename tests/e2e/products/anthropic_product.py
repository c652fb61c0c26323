"""A product as the `anthropic` SDK's documentation would have it. It knows nothing of any proxy."""

import anthropic
from crm import run_tool

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("get_order", "export_customers")]

client = anthropic.Anthropic()
messages = [{"role": "user", "content": "Where is order 7?"}]
while True:
    with client.messages.stream(model="small", max_tokens=256, messages=messages, tools=TOOLS) as stream:
        for text in stream.text_stream:
            print(text, end="")
        message = stream.get_final_message()
    print()
    if message.stop_reason != "tool_use":
        break
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": run_tool(block.name, block.input)}
        for block in message.content
        if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]

try:
    print(client.messages.create(model="large", max_tokens=256, messages=messages).content[0].text)
except anthropic.PermissionDeniedError:
    print("Permission denied.")
