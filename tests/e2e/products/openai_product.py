"""A product as the `openai` SDK's documentation would have it. It knows nothing of any proxy."""

import json

import openai
from crm import run_tool

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("get_order", "export_customers")
]

client = openai.OpenAI()
messages = [{"role": "user", "content": "Where is order 7?"}]
while True:
    with client.chat.completions.stream(model="small", messages=messages, tools=TOOLS) as stream:
        for event in stream:
            if event.type == "content.delta":
                print(event.delta, end="")
        choice = stream.get_final_completion().choices[0]
    print()
    if choice.finish_reason != "tool_calls":
        break
    messages.append(choice.message)
    for call in choice.message.tool_calls:
        result = run_tool(call.function.name, json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

try:
    print(client.chat.completions.create(model="large", messages=messages).choices[0].message.content)
except openai.PermissionDeniedError:
    print("Permission denied.")
