"""Upload a long video once, ask about it, and then let the model search it.

Usage: python examples/long_video.py VIDEO ["QUESTION"]
"""

import os
import sys
from pathlib import Path

from openai import OpenAI

url = os.environ.get("OMNI_GATEWAY_URL", "http://127.0.0.1:8080")
key = os.environ.get("OMNI_GATEWAY_API_KEY", "unused")
client = OpenAI(base_url=f"{url}/v1", api_key=key, timeout=3600)
model = client.models.list().data[0].id
question = sys.argv[2] if sys.argv[2:] else "Who comes and goes, and when?"

# The scan starts now, and every question about this file uses it.
video = client.files.create(file=Path(sys.argv[1]), purpose="user_data")
content = [{"type": "file", "file": {"file_id": video.id}}, {"type": "text", "text": question}]
messages = [{"role": "user", "content": content}]
try:
    reply = client.chat.completions.create(model=model, messages=messages)
    print(f"In one call, of {reply.usage.total_tokens} tokens:", reply.choices[0].message.content)

    search = {"gateway": {"video": {"search": True}}}
    reply = client.chat.completions.create(model=model, messages=messages, extra_body=search)
    print(f"With a search, of {reply.usage.total_tokens}:", reply.choices[0].message.content)
    for span in reply.gateway["search"]["spans"]:
        print(f"examined: {span['start_s']:.0f} to {span['end_s']:.0f} s")
    for note in reply.gateway["notes"]:
        print("note:", note)
finally:
    client.files.delete(video.id)
