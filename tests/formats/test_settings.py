"""OpenAI's settings that vLLM ignores or refuses."""

import pytest

ROUTES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1/responses": {"input": "Hi"},
    "/v1/completions": {"prompt": "Hi"},
}
IGNORED = {
    "audio": {"voice": "alloy", "format": "wav"},
    "metadata": {"a": "b"},
    "modalities": ["text", "audio"],
    "moderation": {"model": "any"},
    "prediction": {"type": "content", "content": "Hello."},
    "prompt_cache_key": "a",
    "prompt_cache_options": {"mode": "explicit"},
    "prompt_cache_retention": "24h",
    "safety_identifier": "a",
    "service_tier": "flex",
    "store": True,
    "verbosity": "low",
    "web_search_options": {},
}


@pytest.mark.parametrize("name", IGNORED)
def test_a_chat_field_with_no_effect_gets_a_note_and_still_passes_through(sdk, backend, name):
    fields = ROUTES["/v1/chat/completions"] | {name: IGNORED[name]}
    (note,) = sdk.chat.completions.create(model="omni", **fields).gateway["notes"]
    assert note.startswith(f"{name}: not applied")
    assert backend.requests[-1][name] == IGNORED[name]


def test_values_that_ask_for_nothing_get_no_note(gateway):
    usual = {"modalities": ["text"], "store": False, "service_tier": "auto", "verbosity": "medium"}
    assert gateway.chat(model="omni", **dict.fromkeys(IGNORED) | usual).notes == ""


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("zero", [0, 0.0])
def test_a_top_p_of_0_is_greedy_decoding(gateway, backend, path, zero):
    reply = gateway.send(path, ROUTES[path] | {"model": "omni", "top_p": zero, "temperature": 1})
    assert "top_p: 0 was sent as temperature: 0" in reply.notes
    assert backend.requests[-1]["temperature"] == 0
    assert backend.requests[-1].get("top_p") != 0


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_several_greedy_choices_keep_a_temperature_that_vllm_takes(gateway, backend, path):
    gateway.send(path, ROUTES[path] | {"model": "omni", "top_p": 0, "temperature": 1, "n": 2})
    assert backend.requests[-1]["temperature"] == 1
    assert backend.requests[-1]["top_k"] == 1


def test_any_other_top_p_is_sent_as_it_is(gateway, backend):
    assert gateway.chat(model="omni", top_p=0.01).notes == ""
    assert backend.requests[-1]["top_p"] == 0.01
