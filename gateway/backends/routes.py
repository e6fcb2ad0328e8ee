"""Call the routes that vLLM and SGLang answer alike: the list of models, and `/tokenize`."""

from contextlib import suppress

from gateway.backends.base import Model
from gateway.backends.http import HEALTH_TIMEOUT_S, PROBE_S, Connection
from gateway.backends.media_parts import without_media
from gateway.core.errors import BackendError
from gateway.core.request import Json

_TOKENIZE_KEYS = (
    *("model", "tools", "chat_template", "chat_template_kwargs", "add_special_tokens"),
    *("messages", "add_generation_prompt", "continue_final_message"),
)


async def list_models(connection: Connection) -> list[Model]:
    """Return the models of /v1/models. Raises `BackendError` if there is none."""
    listing = await connection.call(f"{connection.api}/models", None, HEALTH_TIMEOUT_S)
    try:
        models = [_model(entry) for entry in listing["data"]]
    except (LookupError, TypeError, AttributeError):
        models = []
    if not models:
        raise BackendError("The backend lists no models.")
    return models


async def count_with_tokenize(connection: Connection, payload: Json) -> int | None:
    """Return the tokens of the payload's prompt without its media, or None if that fails."""
    if "messages" in payload:
        # Media would be preprocessed for nothing: the plan has its tokens.
        body = {k: v for k, v in without_media(payload).items() if k in _TOKENIZE_KEYS}
    else:
        body = {k: v for k, v in payload.items() if k in ("model", "prompt", "add_special_tokens")}
    with suppress(BackendError):
        reply = await connection.call(f"{connection.root}/tokenize", body, PROBE_S)
        if isinstance(count := reply.get("count"), int):
            return count
    return None


def _model(entry: Json) -> Model:
    length = entry.get("max_model_len")
    known = isinstance(length, int) and length > 0
    return Model(str(entry["id"]), str(entry.get("root") or ""), length if known else None)
