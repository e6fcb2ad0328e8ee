"""An agent's screenshots reach the model, and its loop keeps its reasoning."""

from tests.support import media
from tests.support.agents import call, result, screenshot
from tests.support.media import number_on, user
from tests.support.stand_in import StandIn


def test_media_moves_to_one_user_message_after_all_the_results(gateway, backend):
    turns = [
        user(),
        call("Look twice.", "a", "b"),
        result("a", screenshot(1)),
        result("b", screenshot(2)),
    ]
    notes = gateway.chat(*turns, model="omni").notes
    sent = backend.requests[-1]
    assert [message["role"] for message in sent["messages"][2:]] == ["tool", "tool", "user"]
    assert [number_on(item.pictures[0]) for item in backend.seen] == [1, 2]
    assert "attached to the next user message" in sent["messages"][2]["content"]
    assert notes.count("moved to a user message") == 2


def test_the_loop_keeps_its_reasoning_and_earlier_turns_still_lose_theirs(gateway, backend):
    earlier = {"role": "assistant", "content": "<think>Inline.</think>Hi.", "reasoning": "Old."}
    turns = [user(), earlier, user(), call("Look.", "a"), result("a", screenshot(1))]
    gateway.chat(*turns, model="omni")
    sent = backend.requests[-1]
    assert sent["chat_template_kwargs"]["truncate_history_thinking"] is False
    assert sent["messages"][1] == {"role": "assistant", "content": "Hi."}
    assert sent["messages"][3]["reasoning"] == "Look."

    gateway.chat(*turns, model="omni", chat_template_kwargs={"truncate_history_thinking": False})
    assert backend.requests[-1]["messages"][1]["reasoning"] == "Old.\nInline."


def test_a_finished_loop_leaves_the_template_alone(gateway, backend):
    done = {"role": "assistant", "content": "Done."}
    gateway.chat(user(), call("Look.", "a"), result("a", screenshot(1)), done, user(), model="omni")
    assert len(backend.seen) == 1
    assert "truncate_history_thinking" not in backend.requests[-1]["chat_template_kwargs"]


def test_a_text_file_stays_in_its_result(gateway, backend):
    gateway.chat(user(), call("Read.", "a"), result("a", media.file(b"Tide: 4 m")), model="omni")
    *_, last = backend.requests[-1]["messages"]
    assert last["role"] == "tool"
    assert "Tide: 4 m" in last["content"]


def test_the_fiftieth_screenshot_works_with_one_image_a_prompt(start):
    backend = StandIn(limits={"image": 1}, max_model_len=16384)
    steps = [(call("Look.", str(n)), result(str(n), screenshot(n))) for n in range(1, 51)]
    assert start(backend).chat(user(), *(turn for step in steps for turn in step)).status == 200
    assert [number_on(item.pictures[0]) for item in backend.seen] == [50]
