"""The routing simulation: its model of vLLM's caches, and the router against it."""

import pytest

from benchmarks.routing.caches import BLOCK_TOKENS, Prompt
from benchmarks.routing.engine import Hardware, SimulatedRequest, SimulatedServer
from benchmarks.routing.simulation import POLICIES, THREE_H100S, Scenario, Simulation, capacity
from benchmarks.routing.traffic import DOCUMENTS


def last_of(*prompts, caching=True, cache_tokens=10**6, batched_tokens=8192):
    """Run prompts one at a time, and return the last one's hit and its seconds."""
    hardware = Hardware("", 16_384, 1000, 10**6, 10**6, 8, cache_tokens, batched_tokens)
    server, now = SimulatedServer(hardware, caching=caching), 0
    for prompt in prompts:
        began, request = now, SimulatedRequest(prompt, 1)
        server.submit(request, now)
        while not server.advance(now := server.next_event())[1]:
            pass
    return request.hit_tokens, now - began


@pytest.mark.parametrize(("tokens", "blocks"), [(4175, 0), (4176, 1), (13_000, 3)])
def test_a_simulated_follow_up_hits_whole_blocks(tokens, blocks):
    assert last_of(Prompt(1, tokens), Prompt(1, tokens + 50))[0] == blocks * BLOCK_TOKENS


@pytest.mark.parametrize(("batched_tokens", "blocks"), [(8192, 1), (32_768, 0)])
def test_a_shared_beginning_hits_only_where_a_chunk_ended(batched_tokens, blocks):
    prompts = (Prompt(n, 13_000, system_tokens=6000) for n in (1, 2))
    assert last_of(*prompts, batched_tokens=batched_tokens)[0] == blocks * BLOCK_TOKENS


def test_other_prompts_evict_a_conversation_from_its_end():
    prompts = Prompt(1, 13_000), Prompt(2, 100), Prompt(3, 100), Prompt(1, 13_050)
    assert last_of(*prompts, cache_tokens=4 * BLOCK_TOKENS)[0] == 2 * BLOCK_TOKENS


@pytest.mark.parametrize(("other_tokens", "seconds"), [(8000, 4), (9000, 8)])
def test_a_video_is_encoded_again_once_others_have_filled_the_cache(other_tokens, seconds):
    video, other = Prompt(1, 8000, 8000), Prompt(2, other_tokens, other_tokens)
    assert last_of(video, other, video, caching=False)[1] == pytest.approx(seconds, rel=0.01)


def test_in_simulated_time_routing_beats_the_baselines():
    scenario = Scenario(0.6, duration_s=120)
    rate = capacity(scenario)
    ours, robin, least = (Simulation(policy, scenario).run(rate).p95 for policy in POLICIES)
    assert ours <= robin / 2
    assert ours <= least * 0.75


@pytest.mark.parametrize(
    "scenario",
    [Scenario(0.5, duration_s=30), Scenario(0.3, 0, DOCUMENTS, THREE_H100S, duration_s=60)],
)
def test_the_router_expects_the_hits_that_the_servers_have(scenario):
    outcome = Simulation(POLICIES[0], scenario).run(capacity(scenario))
    assert outcome.hit_tokens > outcome.prompt_tokens / 5
    assert outcome.credited_tokens == pytest.approx(outcome.hit_tokens, rel=0.03)
    assert outcome.false_tokens < outcome.hit_tokens / 100
