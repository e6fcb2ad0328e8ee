"""The cases that the quick tests run on stand-ins, on the real servers."""

from tests.support import script, server_cases, server_quirks
from tests.support.cuts import assert_resumes, cut_fleet, streamed
from tests.support.server_cases import ask, notes, reasoning
from tests.support.serving import running_gateway, wait_until


class TestLlamaCpp(server_cases.LlamaCpp):
    pass


class TestOllama(server_cases.Ollama):
    pass


class TestQuirks(server_quirks.Quirks):
    pass


def test_a_budget_that_llama_cpp_s_own_flag_overrides_is_named(start_llama_cpp):
    server = start_llama_cpp("--model", "full.gguf", "--alias", "full", "--reasoning-budget", 99)
    with running_gateway(backends=[{"url": server.url}]) as gateway:
        # A loaded machine can miss the probe's time limit, and it is then sent again.
        wait_until(lambda: gateway.plan(thinking_token_budget=1).notes, 120)
        reply = ask(gateway, thinking_token_budget=1)
    assert reasoning(reply) == script.THOUGHT
    assert "budget of 1 tokens was not applied" in notes(reply)


def test_llama_cpp_continues_a_cut_answer_but_no_reasoning(llama_cpp):
    asked = {"messages": [{"role": "user", "content": script.ENDLESS_CUE}], "max_tokens": 12}
    with cut_fleet({"url": llama_cpp.url}, {"url": llama_cpp.url}) as (gateway, first, _):
        assert_resumes(gateway, first, "", enable_thinking=False, **asked)
        first.after = 3
        assert "llama.cpp cannot continue it" in streamed(gateway, "", **asked)["error"]["message"]
