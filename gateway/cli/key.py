"""`key`: make an API key, and print the hash to put in the config."""

import json
import secrets
import sys
from collections.abc import Sequence

from pydantic import ValidationError

from gateway.config.auth import OWNER, KeySettings
from gateway.config.load import KEYS_VARIABLE
from gateway.core.errors import ConfigError
from gateway.core.keys import owner_of
from gateway.core.validation import problems

_ROTATING = (
    "Reload the gateway. The earlier key works for as long as it is listed too, under another\n"
    "name. The gateway's log says if it cannot find what that key stored."
)


def run(name: str, replaces: Sequence[str] = ()) -> None:
    secret = f"sk-omni-{secrets.token_hex(24)}"
    earlier = [_without_secret(entry) for entry in replaces]
    try:
        key = KeySettings.model_validate({"name": name, "key": secret, "replaces": earlier})
    except ValidationError as error:
        at, why = problems(error, KeySettings)[0]
        raise ConfigError(f"--replaces: {why}" if "replaces" in at else why) from None
    print(secret, flush=True)
    rest = (
        f"    replaces: {json.dumps(earlier)}\n\n{_ROTATING}"
        if earlier
        else f"\nor in the gateway's environment:\n\n{KEYS_VARIABLE}={name}={key.key}"
    )
    print(
        f"\nGive {name} that key. It is not kept anywhere. Put its hash in the config:\n\n"
        f"keys:\n  - name: {json.dumps(name)}\n    key: {key.key}\n{rest}",
        file=sys.stderr,
    )


def _without_secret(entry: str) -> str:
    """Return an entry of `replaces`, with a key turned into its owner, which needs no history."""
    is_key, text = entry == "-", (sys.stdin.readline() if entry == "-" else entry).strip()
    if not text or text.lower().startswith("sha256:") or not (is_key or text.startswith("sk-")):
        return text
    return OWNER + owner_of(text)
