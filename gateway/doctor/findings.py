"""From what a server showed to verdicts and fixes. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from gateway.config import versions
from gateway.config.recipes import reasoning_flags
from gateway.config.traits import Traits
from gateway.errors import BackendError
from gateway.validation import keys_of

Verdict = Literal["ok", "note", "fault", "unknown"]
TAG_TOKENS = 2  # that a template may put around an item
# An operator may hold these below the server's own on purpose.
_CAPS = ("max_model_len", "limits.", "server_video.")
_PREFERENCES = ("thinking", "raw_tokens", "max_decoded_bytes")


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    seen: str
    fix: str = ""


def either(check: str, sound: bool | None, good: str, bad: str, fix: str) -> Finding:
    if sound is None:
        return Finding(check, "unknown", "The probe got no clear answer.")
    return Finding(check, "ok", good) if sound else Finding(check, "fault", bad, fix)


def parsers(actual: Traits, version: str | None) -> Iterator[Finding]:
    flags = reasoning_flags(actual.family, versions.parse_version(version or ""))
    known = actual.family not in (None, "generic")
    named = " ".join(f"--{flag} {value}" for flag, value in flags.items())
    if known or actual.reasoning_parser is not None:
        yield either(
            "reasoning parser",
            actual.reasoning_parser,
            "It runs one.",
            "None. The gateway splits thoughts itself, but budgets are not enforced, and "
            "structured output turns thinking off.",
            f"Start vLLM with {named if known else '--reasoning-parser'}",
        )
    yield either(
        "tool parser",
        actual.tool_parser,
        "It runs one.",
        "None. The gateway reads calls itself, but cannot force one.",
        f"Start vLLM with --enable-auto-tool-choice --tool-call-parser{' qwen3_coder' * known}",
    )


def local_media(reply: object) -> Finding:
    """`reply` is to a request for a file at the root that does not exist."""
    check, fix = "local media", "Remove --allowed-local-media-path. The gateway sends only bytes."
    said = reply.reason if isinstance(reply, BackendError) else ""
    if said.startswith("Cannot load local files"):
        return Finding(check, "ok", "Callers cannot name its files.")
    if folder := re.search(r"subpath of `--allowed-local-media-path (.*?)`", said):
        return Finding(check, "fault", f"Any caller can name the files in {folder[1]}.", fix)
    if "No such file" in said:
        return Finding(check, "fault", "Any caller can name any of its files.", fix)
    return either(check, None, "", "", "")


def differences(written: Traits, preset: Traits, actual: Traits) -> list[Finding]:
    found, in_config, in_profile = [], _by_key(written), _by_key(preset)
    for key, real in _by_key(actual).items():
        if key in _PREFERENCES:
            continue
        own: Any = in_config.get(key)
        usual = in_profile.get(key)
        seen = f"the server has {_yaml(real)}."
        if own is None and usual not in (None, real):
            text = f"The profile has {key}: {_yaml(usual)}, and {seen} The server's is used."
            found.append(Finding("config", "note", text))
        elif own not in (None, real):
            lower = key.startswith(_CAPS) and own < real
            found.append(
                Finding(
                    "config",
                    "note" if lower else "fault",
                    f"The config has {key}: {_yaml(own)}, and {seen}",
                    f"Remove {key} from the config, or set it to {_yaml(real)}.",
                )
            )
    return found or [Finding("config", "ok", "It agrees with the server.")]


def token_count(kind: str, planned: int, counted: int, *, exact: bool) -> Finding:
    check, seen = f"{kind} tokens", f"We count {planned}, and the prompt grew by {counted}."
    if 0 <= counted - planned <= TAG_TOKENS:
        return Finding(check, "ok", seen)
    if not exact:
        return Finding(check, "note", f"{seen} Counts are estimates for this family.")
    key = "video_pruning_rate, server_video and " if kind == "video" else ""
    fix = f"Check {key}family in the config, and the server's --mm-processor-kwargs."
    return Finding(check, "fault", seen, fix)


def settings_of(traits: Traits) -> str:
    """What was discovered, as config keys."""
    return ", ".join(f"{key}: {_yaml(value)}" for key, value in _by_key(traits).items())


def _by_key(traits: Traits) -> dict[str, Any]:
    """The values that are set, under their keys in a config file."""
    values = {key: attrgetter(key)(traits) for key in map(".".join, keys_of(Traits))}
    return {key: value for key, value in values.items() if isinstance(value, int | float | str)}


def _yaml(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
