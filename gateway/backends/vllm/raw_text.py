"""Get round the server's parsers, by rebuilding the model's text from its token ids.

vLLM's parsers cannot be switched off for a request. They lose text when one engine step holds
several tokens, and delete or run markup that the model only quoted. The ids are untouched.
"""

from gateway.backends.vllm.vocabulary import Vocabulary
from gateway.chat.request import Json
from gateway.chat.thinking import OPEN
from gateway.errors import BackendError

_PARSED = ("reasoning", "reasoning_content", "tool_calls")


def may_rebuild(payload: Json) -> bool:
    """With these, the server's text is not simply its tokens."""
    return not (
        any(payload.get(key) for key in ("echo", "use_beam_search", "continue_final_message"))
        or any(
            payload.get(key) is False for key in ("skip_special_tokens", "add_generation_prompt")
        )
    )


class RawText:
    """Rewrites one reply's chunks as a server with no parsers would have sent them."""

    def __init__(self, vocabulary: Vocabulary, payload: Json) -> None:
        self._vocabulary = vocabulary
        self._keep_ids = bool(payload.get("return_token_ids"))
        # The prompt ends in this tag, and a reader that expects a parser would not know.
        thinking = (payload.get("chat_template_kwargs") or {}).get("enable_thinking")
        self._opening = OPEN if thinking else ""
        self._held: dict[object, list[int]] = {}
        self._last: dict[object, int] = {}

    async def rewrite(self, chunks: list[Json]) -> None:
        try:
            choices: list[Json] = []
            for chunk in chunks:
                if not self._keep_ids:
                    chunk.pop("prompt_token_ids", None)
                choices += chunk.get("choices") or ()
            asked = False
            for choice in choices:
                if (ids := self._take_ids(choice)) is None:
                    continue
                held: list[int] = []
                if (text := self._vocabulary.known(ids)) is None:
                    if not asked:  # one question for all that have arrived
                        rest = (token for each in choices for token in each.get("token_ids") or ())
                        await self._vocabulary.look_up((token,) for token in (*ids, *rest))
                        asked = True
                    final = bool(choice.get("finish_reason"))
                    text, held = await self._vocabulary.read(ids, final=final)
                self._put(choice, text, held)
        except (AttributeError, TypeError) as error:
            raise BackendError("The backend's reply is not a chat completion.") from error

    def _take_ids(self, choice: Json) -> list[int] | None:
        ids = choice.get("token_ids") if self._keep_ids else choice.pop("token_ids", None)
        index = choice.get("index")
        if ids is None and index not in self._held:
            return None  # the first chunk, or a server that sends no ids after all
        tokens = [*self._held.get(index, ()), *(ids or ())]
        if tokens and choice.get("finish_reason") and choice.get("stop_reason") == tokens[-1]:
            tokens.pop()  # one of the client's stop_token_ids, which is not part of the text
        if tokens:
            self._last[index] = tokens[-1]
        return tokens

    def _put(self, choice: Json, text: str, held: list[int]) -> None:
        index, key = choice.get("index"), "message" if "message" in choice else "delta"
        message = choice[key] = choice.get(key) or {}
        for name in _PARSED:
            message.pop(name, None)
        message["content"] = text if index in self._held else self._opening + text
        self._held[index] = held
        if choice.get("finish_reason") == "tool_calls":
            # vLLM 0.20 says this of a cut-off call too. Only a whole reply ends in a special token.
            special = index in self._last and self._vocabulary.known([self._last[index]]) == ""
            ended = special or choice.get("stop_reason") is not None
            choice["finish_reason"] = "stop" if ended else "length"
