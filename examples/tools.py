"""A tool loop with the OpenAI SDK. It works whether or not vLLM runs a tool parser."""

import json
import os

from openai import OpenAI

url = os.environ.get("OMNI_GATEWAY_URL", "http://127.0.0.1:8080")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("OMNI_GATEWAY_API_KEY", "unused"))
model = client.models.list().data[0].id

numbers = {"a": {"type": "number"}, "b": {"type": "number"}}
schema = {"type": "object", "properties": numbers, "required": ["a", "b"]}
tools = [{"type": "function", "function": {"name": "multiply", "parameters": schema}}]
messages = [{"role": "user", "content": "What is 1234 times 5678?"}]

for _ in range(5):
    reply = client.chat.completions.create(model=model, messages=messages, tools=tools)
    message = reply.choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        arguments = json.loads(call.function.arguments)
        product = arguments["a"] * arguments["b"]
        messages.append({"role": "tool", "tool_call_id": call.id, "content": str(product)})
print(message.content)
