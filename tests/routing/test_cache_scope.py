"""No key can tell, from a plan or from a backend's caches, what another has sent."""

import pytest

from tests.support import media
from tests.support.llama_cpp import LlamaCppStandIn
from tests.support.media import part, user
from tests.support.stand_in import StandIn

SECRET = user(text="My PIN is 4821. " * 40)
PHOTO = user(part("image", media.image()))
CACHES = {"prefix_caching": True, "cache_block_tokens": 16}


@pytest.fixture(scope="module")
def team(module_start):
    backends = StandIn(), StandIn()
    keys = [{"name": name, "key": name} for name in ("alice", "bob")]
    keys += [{"name": name, "key": name, "cache_group": "lab"} for name in ("carol", "dave")]
    keys += [{"name": "guest", "key": "guest", "models": ["omni", "typo"]}]
    other = StandIn(model="private"), {"serves": "payroll"}
    return module_start(*((each, CACHES) for each in backends), other, keys=keys), backends


def warm_tokens(client, message):
    plan = client.plan(message, model="omni").json
    return sum(each["warm_tokens"] for each in plan["candidates"])


def sent(team, key, *messages, **fields):
    gateway, backends = team
    reply = gateway.with_key(key).chat(*messages, model="omni", **fields)
    return backends["ab".index(reply.headers["x-gateway-backend"])].requests[-1]


@pytest.mark.parametrize("message", [SECRET, PHOTO], ids=["text", "photo"])
def test_a_plan_shows_only_what_the_keys_own_scope_has_sent(team, message):
    warm = {}
    for sender, other in (("alice", "bob"), ("carol", "dave")):
        sent(team, sender, message)
        warm |= {key: warm_tokens(team[0].with_key(key), message) > 0 for key in (sender, other)}
    assert warm == {"alice": True, "bob": False, "carol": True, "dave": True}


def test_each_scope_has_one_salt_which_no_client_can_name(team):
    salts = [sent(team, key)["cache_salt"] for key in ("alice", "alice", "bob", "carol", "dave")]
    assert [salts.index(salt) for salt in salts] == [0, 0, 2, 3, 3]
    assert sent(team, "bob", cache_salt=salts[0])["cache_salt"] not in salts


def test_each_scope_has_its_own_id_for_a_file(team):
    contents = (sent(team, key, PHOTO)["messages"][0]["content"] for key in ("alice", "bob") * 2)
    ids = [each["uuid"] for content in contents for each in content if each["type"] != "text"]
    assert [ids.index(each) for each in ids] == [0, 1, 0, 1]


class HitsItsCache(LlamaCppStandIn):
    async def _chat(self, request, body):
        usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}}
        choice = {"index": 0, "message": {"content": "Hello."}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": usage, "timings": {"cache_n": 8}}


@pytest.mark.parametrize("keys", [[], [{"name": "alice", "key": "alice"}]])
def test_with_keys_a_server_that_takes_no_salt_shows_no_hits(start, keys):
    reply = start(HitsItsCache("omni"), keys=keys).with_key("alice").chat()
    assert reply.json["usage"]["prompt_tokens"] == 9
    assert reply.data.count(b"cache") == (0 if keys else 2)


def test_a_gateway_with_no_keys_adds_no_salt(gateway, backend):
    assert gateway.chat(model="omni").status == 200
    assert "cache_salt" not in backend.requests[-1]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/gateway/plan", "/v1/models/typo"])
def test_a_404_names_only_the_models_that_the_key_may_use(team, path):
    guest = team[0].with_key("guest")
    reply = guest.send(path) if "models" in path else guest.chat(model="typo", path=path)
    assert reply.status == 404
    assert reply.json["error"]["message"].endswith("Use one of: omni.")
