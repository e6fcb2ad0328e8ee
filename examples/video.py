"""Stream an answer about a video with the OpenAI SDK. Usage: python examples/video.py VIDEO"""

import base64
import os
import sys
from pathlib import Path

from openai import OpenAI

url = os.environ.get("OMNI_GATEWAY_URL", "http://127.0.0.1:8080")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("OMNI_GATEWAY_API_KEY", "unused"))

video = base64.b64encode(Path(sys.argv[1]).read_bytes()).decode()
content = [
    {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{video}"}},
    {"type": "text", "text": "What happens in this video?"},
]
for chunk in client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": content}],
    stream=True,
    extra_body={"gateway": {"video": {"fps": 1}}},
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print("\n", chunk.gateway)
