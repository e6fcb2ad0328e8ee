"""Model families: token formulas, picture geometry and template quirks. No I/O."""

import re

from gateway.families.base import Family
from gateway.families.omni import Omni
from gateway.families.others import Generic, Nano, Qwen
from gateway.families.smolvlm import SmolVLM

FAMILIES: dict[str, Family] = {f.name: f for f in (Omni(), Nano(), Qwen(), Generic(), SmolVLM())}

_NAME_PATTERNS = (
    (r"nemotron.*omni|^omni$", Omni.name),
    (r"nemotron.3.nano", Nano.name),
    (r"qwen3[._]6", Qwen.name),
)


def family_named_by(*model_names: str) -> str | None:
    """Return the family of the first model id or path that is recognised, or None."""
    for model in model_names:
        for pattern, family in _NAME_PATTERNS:
            if re.search(pattern, model, re.IGNORECASE):
                return family
    return None
