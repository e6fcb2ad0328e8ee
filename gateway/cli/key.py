"""`key`: make an API key, and print the hash to put in the config."""

import json
import secrets
import sys

from pydantic import ValidationError

from gateway.config.auth import KeySettings
from gateway.config.load import KEYS_VARIABLE
from gateway.core.errors import ConfigError
from gateway.core.validation import problems


def run(name: str) -> None:
    secret = f"sk-omni-{secrets.token_hex(24)}"
    try:
        key = KeySettings(name=name, key=secret)
    except ValidationError as error:
        raise ConfigError(problems(error, KeySettings)[0][1]) from None
    print(secret, flush=True)
    print(
        f"\nGive {name} that key. It is not kept anywhere. Put its hash in the config:\n\n"
        f"keys:\n  - name: {json.dumps(name)}\n    key: {key.key}\n\n"
        f"or in the gateway's environment:\n\n{KEYS_VARIABLE}={name}={key.key}",
        file=sys.stderr,
    )
