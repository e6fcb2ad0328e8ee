"""What the model is told of a long video and of the times in the question, in vLLM's own prompt."""

import re
from functools import cache

import pytest

from tests.contract.prompts import prompt_of
from tests.support import media
from tests.support.media import part, user

QUESTION = "What is on screen at 4:07?"
pytestmark = pytest.mark.launch("bare", "parsers", "pruning")


@cache
def long_video():
    return part("video", media.video(300, fps=2)) | {"max_frames": 32, "prune": False}


def planned_and_built(gateway, vllm, *messages):
    """Return the plan's entry for the video, the prompt, and the prompt's length."""
    entry = gateway.plan(*messages).json["media"][0]
    prompt, reply = prompt_of(gateway, vllm, *messages)
    return entry, prompt, reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize("question", [QUESTION, "What is on screen?"])
def test_the_caption_follows_the_video_and_the_tokens_are_as_planned(gateway, vllm, question):
    entry, prompt, tokens = planned_and_built(gateway, vllm, user(long_video(), text=question))
    text = f"{entry['caption']}\n{question}"
    assert re.match(r"\[This video's samples are [\d.]+ s apart", text)
    assert f"</img>\n{text}<|im_end|>" in prompt
    text_only = prompt_of(gateway, vllm, user(text=text))[1]["usage"]["prompt_tokens"]
    assert tokens - text_only - 1 == entry["tokens"]  # and the newline after the video


def test_the_prompt_has_the_true_times_of_the_focus(gateway, vllm):
    entry, prompt, _ = planned_and_built(gateway, vllm, user(long_video(), text=QUESTION))
    labels = re.findall(r"sampled at ([\d.]+) seconds", prompt)
    assert labels == [f"{time:.2f}" for time in entry["timestamps_s"]]
    listed = re.findall(r"\d+ at ([\d.]+)[,.]", prompt.partition("The true times")[2])
    assert len(listed) == (0 if vllm.takes_kwargs else len(labels))
    assert sum(abs(float(time) - 247) <= 5 for time in listed or labels) >= 8


def test_a_follow_up_begins_with_the_same_prompt(gateway, vllm):
    first = user(long_video(), text=QUESTION)
    later = {"role": "assistant", "content": "A card."}, user(text="What colour is it?")
    prompts = [planned_and_built(gateway, vllm, first, *more)[1] for more in ((), later)]
    assert prompts[1].startswith(prompts[0][: prompts[0].index(QUESTION) + len(QUESTION)])
