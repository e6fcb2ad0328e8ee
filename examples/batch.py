"""Ask about several files in one batch with the OpenAI SDK.

Usage: python examples/batch.py FILE...
"""

import json
import os
import sys
import time
from pathlib import Path

from openai import OpenAI

url = os.environ.get("OMNI_GATEWAY_URL", "http://127.0.0.1:8080")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("OMNI_GATEWAY_API_KEY", "unused"))
model, endpoint = client.models.list().data[0].id, "/v1/chat/completions"

lines = []
for name in sys.argv[1:]:
    file = client.files.create(file=Path(name), purpose="user_data")
    content = [
        {"type": "file", "file": {"file_id": file.id}},
        {"type": "text", "text": "Describe this in one sentence."},
    ]
    body = {"model": model, "messages": [{"role": "user", "content": content}]}
    lines.append(json.dumps({"custom_id": name, "method": "POST", "url": endpoint, "body": body}))

requests = client.files.create(file=("requests.jsonl", "\n".join(lines).encode()), purpose="batch")
batch = client.batches.create(input_file_id=requests.id, endpoint=endpoint, completion_window="24h")
while batch.status not in ("completed", "failed", "expired", "cancelled"):
    time.sleep(1)
    batch = client.batches.retrieve(batch.id)
if batch.status == "failed":
    sys.exit(batch.errors.data[0].message)

# Results come in any order, each with its custom_id.
for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
    for result in map(json.loads, client.files.content(file_id).content.splitlines()):
        body = result["response"]["body"] if result["response"] else result
        if body.get("error"):
            print(f"{result['custom_id']} failed: {body['error']['message']}")
        else:
            print(f"{result['custom_id']}: {body['choices'][0]['message']['content']}")
