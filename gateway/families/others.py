"""Families whose processors we have not measured. Omni's geometry and counts are the estimate."""

from gateway.families.base import Family
from gateway.families.omni import TEXT_CONTROL, Omni

_ANY_CONTROL = r"<\|\w{1,32}\|>"


class Generic(Omni):
    """An unrecognised model, with defaults that are safe for any template."""

    name = "generic"
    exact_tokens = False
    opens_reasoning = hides_unk = False
    # Nemotron's and Qwen's. A template ignores a kwarg that it does not know.
    keep_reasoning: tuple[tuple[str, bool], ...] = (
        ("truncate_history_thinking", False),
        ("preserve_thinking", True),
    )
    switch_word = None
    control: tuple[str, ...] = (_ANY_CONTROL,)
    hybrid = False
    cache_block_tokens = Family.cache_block_tokens

    def sampling(self, *, thinking: bool) -> dict[str, float]:
        return {}


class Nano(Generic):
    """Nemotron 3 Nano, which takes only text."""

    name = "nemotron-nano"
    kinds = ()
    opens_reasoning = hides_unk = True
    control = TEXT_CONTROL
    hybrid = True
    cache_block_tokens = Omni.cache_block_tokens


class Qwen(Generic):
    """Qwen 3.6, which takes images and video."""

    name = "qwen3.6"
    kinds = ("image", "video")
    opens_reasoning = True
    keep_reasoning = tool_loop_kwargs = (("preserve_thinking", True),)
    strict_roles = True
    control = (r"<\|(?:im_start|im_end|endoftext|(?:vision|image|video|audio)_\w{1,8})\|>",)
    hybrid = True
    cache_block_tokens = 2096  # of 35B-A3B, with an FP8 KV cache

    def placeholders(self, kind: str) -> tuple[str, ...]:
        return ()  # they are control tokens

    def sampling(self, *, thinking: bool) -> dict[str, float]:
        temperature, top_p = (1.0, 0.95) if thinking else (0.7, 0.8)
        return {"temperature": temperature, "top_p": top_p, "top_k": 20, "presence_penalty": 1.5}
