"""Find the key that a request carries, and the models that it may use. No I/O."""

import hmac
from collections.abc import Sequence

from gateway.config.access import KeySettings, hashed
from gateway.errors import InvalidRequestError, KeyRefusedError, ModelForbiddenError


def token_in(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else authorization.strip()


def identify(keys: Sequence[KeySettings], token: str) -> KeySettings:
    """Every key is compared in full, so the time shows nothing of any."""
    digest = hashed(token.encode())
    found = [key for key in keys if hmac.compare_digest(key.key, digest)]
    if not token:
        raise KeyRefusedError("This gateway needs an API key. Send 'Authorization: Bearer KEY'.")
    if not found:
        raise KeyRefusedError("The API key is not one of this gateway's.")
    return found[0]


def may_use(key: KeySettings | None, model: str) -> bool:
    return key is None or key.models is None or model in key.models


def model_for(key: KeySettings | None, asked: str | None) -> str | None:
    """A name is refused alike whether or not it is served, so a key learns of no other model."""
    if key is None or key.models is None or asked in key.models:
        return asked
    if not key.models:
        raise ModelForbiddenError(f"The key {key.name!r} may use no model.", "model")
    choices = f"Use one of: {', '.join(key.models)}."
    if asked:
        raise ModelForbiddenError(
            f"The key {key.name!r} may not use the model {asked[:200]!r}. {choices}", "model"
        )
    if len(key.models) > 1:
        raise InvalidRequestError(f"model is required here. {choices}", "model")
    return key.models[0]
