"""Chat about a text or a scan that fits no backend."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage
from urllib.parse import urlsplit

import pytest

from gateway.flows.reading import calls
from tests.support import documents, media, office
from tests.support.long_texts import (
    NEEDLE,
    Reader,
    lines_of,
    long_pdf,
    report_needles,
    scan,
    unique_words,
    words_read,
)
from tests.support.media import file, part, user
from tests.support.pdf_parts import Pdf, lines
from tests.support.serving import refusal, wait_until
from tests.support.speech import talk, words

PARAM = "messages[0].content[0]"
ANSWER = {"role": "assistant", "content": "It is there."}
NO_DISK = {"cache": {"disk_bytes": 0}}
ONE_IMAGE = {"limits": {"image": 1}}
WORDS = unique_words(24_000)
TEXT = file(lines_of(WORDS).encode(), "minutes.txt")
BOOK = file(long_pdf(WORDS, 60, {7: "red", 53: "blue"}), "book.pdf")
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(calls, "RETRY_PAUSES_S", (0, 0))


@pytest.fixture(scope="module")
def _small(module_start):
    backend = Reader(max_model_len=8192, limits={"image": 1})
    return module_start((backend, ONE_IMAGE), media=NO_DISK), backend


@pytest.fixture
def small(_small):
    _small[1].reset()
    return _small


def in_order(parts):
    """Sort parallel calls by where they start: a page, line or time, and then a page's line."""

    def start(call):
        found = re.search(r"\[One part .*?: \D*(\d+)(?:, lines? (\d+))?", call.text)
        return int(found[1]), int(found[2] or 0)

    return sorted(parts, key=start)


def answer_text(backend):
    return backend.made("answer")[-1].text


def own_scan(pages, seed):
    """Pages that no other test has left in the cache."""
    return file(scan(pages) + b"\n%%%d" % seed, "scan.pdf")


@pytest.mark.parametrize("attachment", [TEXT, BOOK], ids=["text", "pdf"])
def test_every_word_reaches_the_model_once_and_in_order_on_an_8k_context(small, attachment):
    gateway, backend = small
    reply = gateway.chat(user(attachment, text="Which codes?"))
    parts = backend.made("part")
    assert f"was read in {len(parts)} parts" in reply.notes
    assert words_read(in_order(parts), WORDS) == WORDS
    assert all("Question: Which codes?" in call.text for call in parts)
    assert backend.refused == 0


def test_findings_keep_their_pages_and_usage_sums_every_call(small):
    gateway, backend = small
    reply = gateway.chat(user(BOOK))
    found = re.findall(r"\[pages (\d+)-(\d+)\]\nThe code is (\w+)", answer_text(backend))
    assert [code for *_, code in found] == ["red", "blue"]
    assert 7 in range(int(found[0][0]), int(found[0][1]) + 1)
    assert 53 in range(int(found[1][0]), int(found[1][1]) + 1)
    assert reply.json["usage"]["prompt_tokens"] == sum(c.prompt_tokens for c in backend.calls)
    assert reply.json["choices"][0]["message"]["content"] == "Hello."


def test_only_the_answer_has_the_clients_settings(small):
    gateway, backend = small
    reply = gateway.chat(user(TEXT), tools=TOOLS, n=2, max_tokens=50, temperature=0.9, user="u")
    assert len(reply.json["choices"]) == 2
    (answer,), first = backend.made("answer"), backend.made("part")[0].body
    assert answer.body["max_tokens"] == 50
    assert not first.keys() & {"tools", "n"}
    assert first["temperature"] == 0
    assert first["user"] == "u"
    assert first["chat_template_kwargs"]["enable_thinking"] is False


def test_long_findings_are_merged_in_rounds_and_lose_no_needle(start):
    backend = Reader(max_model_len=1600)
    backend.says = lambda call: f"{report_needles(call)}. {'and so on ' * 50}"
    codes = {page: f"k{chr(96 + page // 10)}" for page in (11, 31, 59)}
    reply = start(backend, media=NO_DISK).chat(user(file(long_pdf(WORDS, 60, codes))))
    assert re.search(r"merged in [2-9] rounds", reply.notes)
    assert NEEDLE.findall(answer_text(backend)) == [f"The code is {c}" for c in codes.values()]
    assert re.search(r"\[pages 1-\d+\]", answer_text(backend))
    assert backend.refused == 0


def test_findings_that_are_cut_off_are_named(small):
    gateway, backend = small
    backend.says = lambda call: "on and " * 2000 if "[Page 30]" in call.text else "Nothing relevant"
    assert re.search(r"findings of pages \d+-\d+ were cut off", gateway.chat(user(BOOK)).notes)


def test_a_transcript_is_read_in_parts_that_keep_its_times(start):
    backend = Reader(max_model_len=1024)
    backend.says = lambda call: "Words."
    config = NO_DISK | {"speech": {"segment_s": 4}}
    reply = start(backend, media=config).chat(user(part("audio", talk(120))))
    assert "the transcript is too long" in reply.notes
    said = [re.findall(r"\[\d+-\d+ s\] (.*)", call.text) for call in in_order(backend.made("part"))]
    assert " ".join(line for lines in said for line in lines) == words(120)
    times = re.findall(r"\[(\d+)-(\d+) s\]\nWords", answer_text(backend))
    assert times[0][0] == "0"
    assert int(times[-1][1]) in (239, 240)


def test_a_long_text_beside_a_long_recording_refuses_neither(start):
    backend = Reader(max_model_len=2048)
    text = file(lines_of(WORDS[:3000]).encode())
    reply = start(backend, media=NO_DISK).chat(user(text, part("audio", talk(100))))
    assert "so it was transcribed" in reply.notes
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[:3000]


def test_parts_run_at_once_on_every_backend_of_an_unequal_fleet(start):
    fleet = Reader(max_model_len=8192), Reader(max_model_len=16384)
    gateway = start(*fleet, media=NO_DISK)
    for backend in fleet:
        backend.holds = lambda call: not all(each.made("part") for each in fleet)
    assert gateway.chat(user(TEXT)).status == 200
    assert words_read(in_order(c for b in fleet for c in b.made("part")), WORDS) == WORDS


def test_a_text_that_fits_one_backend_goes_there_whole(start):
    narrow, wide = Reader(max_model_len=8192), Reader()
    gateway = start(narrow, wide)
    narrow.reset()
    wide.reset()
    assert "was read" not in gateway.chat(user(TEXT)).notes
    assert words_read(wide.calls, WORDS) == WORDS
    assert [call.step for call in narrow.calls + wide.calls] == ["answer"]


@pytest.mark.parametrize("count", [5000, 12_000], ids=["seems to fit", "does not"])
@pytest.mark.parametrize("counts", [True, False], ids=["counted", "refused"])
def test_a_text_with_more_tokens_than_estimated_is_still_read_whole(start, count, counts):
    backend = Reader(max_model_len=8192)
    backend.counts = counts
    dense = WORDS[:count]  # each is estimated as one token, and is nearly two here
    reply = start(backend, media=NO_DISK).chat(user(file(lines_of(dense).encode())))
    assert "was read in" in reply.notes
    assert words_read(in_order(backend.made("part")), dense) == dense


def test_a_plan_foresees_the_parts_and_runs_no_model(small):
    gateway, backend = small
    foreseen = int(
        re.search(r"will be read in about (\d+) parts", gateway.plan(user(BOOK)).notes)[1]
    )
    assert backend.calls == []
    gateway.chat(user(BOOK))
    assert abs(foreseen - len(backend.made("part"))) <= 1


def test_a_plan_foresees_a_scan(small):
    gateway, backend = small
    assert "images of pages 1-2, so the model will read" in gateway.plan(user(file(scan(2)))).notes
    assert backend.calls == []


@pytest.mark.parametrize(
    ("attachment", "code"),
    [(TEXT, "context_length_exceeded"), (file(scan(2)), "media_limit_exceeded")],
)
def test_overflow_reject_still_refuses(small, attachment, code):
    gateway, backend = small
    assert gateway.chat(user(attachment), gateway={"overflow": "reject"}).error == (
        400,
        code,
        PARAM,
    )
    assert backend.calls == []


@pytest.mark.parametrize("attachment", [TEXT, file(scan(2)), file(b"Short.")])
@pytest.mark.parametrize("follow_up", [False, True])
def test_a_conversation_too_long_in_itself_is_refused_unread(small, attachment, follow_up):
    gateway, backend = small
    long = lines_of(WORDS[:6000])
    messages = (
        [user(attachment), ANSWER, user(text=long)] if follow_up else [user(attachment, text=long)]
    )
    assert gateway.chat(*messages).error[:2] == (400, "context_length_exceeded")
    assert backend.calls == []


@pytest.fixture(scope="module")
def capped(module_start):
    backend = Reader(max_model_len=8192, limits={"image": 1})
    return module_start(
        (backend, ONE_IMAGE), media=NO_DISK | {"reading": {"max_calls": 3}}
    ), backend


@pytest.mark.parametrize("attachment", [BOOK, file(scan(4))], ids=["text", "scan"])
def test_a_reading_over_the_cap_is_refused_before_any_call(capped, attachment):
    gateway, backend = capped
    backend.reset()
    assert "limit is 3 (media.reading.max_calls)" in refusal(gateway.chat(user(attachment)))
    assert "gateway.document.pages" in refusal(gateway.plan(user(attachment)))
    assert backend.calls == []


def test_an_answered_text_over_the_cap_is_omitted_so_that_the_chat_goes_on(capped):
    gateway, _ = capped
    assert "was omitted" in gateway.chat(user(BOOK), ANSWER, user()).notes


def test_retries_count_towards_the_cap(capped):
    gateway, backend = capped
    backend.reset()
    backend.fails = lambda call: True
    assert "media.reading.max_calls" in gateway.chat(user(file(scan(3)))).json["error"]["message"]
    assert len(backend.calls) <= 3


def test_parts_grow_to_stay_within_the_cap(start):
    backend = Reader(max_model_len=40_000)
    gateway = start(backend, media=NO_DISK | {"reading": {"max_calls": 3}})
    assert gateway.chat(user(TEXT)).status == 200
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS


def test_a_part_that_fails_once_is_tried_again(small):
    gateway, backend = small
    backend.fails = lambda call: "[Page 53]" in call.text and call.body["temperature"] == 0
    assert "could not be read" not in gateway.chat(user(BOOK)).notes
    assert "The code is blue" in answer_text(backend)


def test_a_part_that_hangs_is_tried_again(start):
    backend = Reader(max_model_len=8192)
    gateway = start(backend, media=NO_DISK, timeouts={"first_token_s": 2})
    backend.holds = lambda call: "[Page 53]" in call.text and call.body["temperature"] == 0
    assert "could not be read" not in gateway.chat(user(BOOK)).notes
    assert "The code is blue" in answer_text(backend)


def test_a_part_that_keeps_failing_is_named_to_the_client_and_the_model(small):
    gateway, backend = small
    backend.fails = lambda call: "[Page 53]" in call.text
    gap = re.search(
        r"pages (\d+)-(\d+) could not be read.*Not this", gateway.chat(user(BOOK)).notes
    )
    assert int(gap[1]) <= 53 <= int(gap[2])
    assert f"could not be read: pages {gap[1]}-{gap[2]}" in answer_text(backend)
    assert sum("[Page 53]" in call.text for call in backend.calls) == 3


def test_a_reading_stops_with_an_error_when_many_parts_fail(small):
    gateway, backend = small
    backend.says = lambda call: ""
    reply = gateway.chat(user(BOOK))
    assert reply.error == (502, "backend_error", PARAM)
    assert re.search(r"pages \d+-\d+.* could not be read", reply.json["error"]["message"])
    assert backend.made("answer") == []


def test_a_scan_is_read_a_page_a_call_at_full_size_and_a_follow_up_reads_nothing(small):
    gateway, backend = small
    question = user(own_scan(2, 1))
    reply = gateway.chat(question)
    assert "images of pages 1-2, so the model read each" in reply.notes
    assert [call.seen[0].pictures[0].size for call in backend.made("page")] == [(1240, 1754)] * 2
    assert re.findall(r"\[Page (\d)\]\n.*\nThe code is card(\d)", answer_text(backend)) == [
        ("1", "1"),
        ("2", "2"),
    ]
    first = backend.made("answer")[0].body["messages"]
    backend.reset()
    assert gateway.chat(question, ANSWER, user(text="And?")).status == 200
    assert [call.step for call in backend.calls] == ["answer"]
    assert backend.calls[0].body["messages"][:1] == first


def test_a_scan_that_has_its_slots_goes_as_images(small):
    gateway, backend = small
    gateway.chat(user(file(scan(1))))
    assert [(call.step, call.kinds) for call in backend.calls] == [("answer", ["image"])]


def test_a_scan_leaves_the_only_slot_to_a_photo(small):
    gateway, backend = small
    gateway.chat(user(own_scan(1, 2), part("image", media.image(64, 64, number=9))))
    assert "card1" in answer_text(backend)
    assert media.number_on(backend.seen[0].pictures[0]) == 9


def test_an_earlier_scan_is_read_when_a_new_one_takes_its_slot(small):
    gateway, backend = small
    reply = gateway.chat(user(own_scan(1, 5)), ANSWER, user(own_scan(1, 6)))
    assert "omitted" not in reply.notes
    assert "The code is card1" in answer_text(backend)
    assert backend.made("answer")[0].kinds == ["image"]


def test_stamped_scans_and_faxes_are_read_too(small):
    gateway, backend = small
    gateway.chat(user(file(documents.pdf("DOC-0001", "DOC-0002")), file(documents.tiff(2))))
    assert len(backend.made("page")) >= 3
    assert "DOC-0002" in answer_text(backend)


def test_a_scan_whose_words_do_not_fit_is_then_read_in_parts(small):
    gateway, backend = small

    def says(call):
        if call.step != "page":
            return report_needles(call)
        number = media.number_on(call.seen[0].pictures[0])
        return f"{lines_of(WORDS[number * 1000 :][:1000])}\n{report_needles(call)}"

    backend.says = says
    gateway.chat(user(own_scan(6, 3)))
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[1000:7000]
    assert NEEDLE.findall(answer_text(backend)) == [f"The code is card{n}" for n in range(1, 7)]


def test_a_page_that_fails_is_named_and_only_it_is_read_for_a_follow_up(small):
    gateway, backend = small
    question = user(own_scan(3, 4))
    backend.fails = lambda call: call.step == "page" and "[page 2]" in call.text
    assert "page 2 could not be read" in gateway.chat(question).notes
    assert "[Page 2]\n(This page's image could not be read.)" in answer_text(backend)
    backend.reset()
    assert "could not be read" not in gateway.chat(question, ANSWER, user()).notes
    assert len(backend.made("page")) == 1


def test_keys_do_not_share_what_was_read_of_a_scan(start):
    backend = Reader(limits={"image": 1})
    keys = [{"name": name, "key": name * 24} for name in "ab"]
    gateway = start((backend, ONE_IMAGE), media=NO_DISK, keys=keys)
    for name in "aba":
        assert gateway.with_key(name * 24).chat(user(file(scan(2)))).status == 200
    assert len(backend.made("page")) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_scan_is_read_when_only_a_refusal_shows_the_image_limit(start, stream):
    gateway = start(backend := Reader(limits={"image": 1}), media=NO_DISK)
    assert gateway.chat(user(file(scan(3))), stream=stream).status == 200
    assert len(backend.made("page")) == 3


def test_a_scan_is_refused_when_a_refusal_shows_that_no_backend_takes_images(start):
    gateway = start(backend := Reader(limits={"image": 0}))
    assert "have no text layer" in refusal(gateway.chat(user(file(scan(2)))))
    assert backend.made("page") == []


def test_a_scan_is_still_refused_where_no_backend_takes_images(start):
    gateway = start((Reader(limits={"image": 0}), {"limits": {"image": 0}}))
    assert "have no text layer" in gateway.refusal(user(file(scan(2))))


def test_pages_with_pictures_are_shown_where_a_part_has_a_slot(small):
    gateway, backend = small
    reply = gateway.chat(user(file(long_pdf(WORDS[:9000], 15, pictures=True))))
    parts = in_order(backend.made("part"))
    assert words_read(parts, WORDS) == WORDS[:9000]
    assert f"{15 - len(parts)} of its pictures" in reply.notes
    for call in parts:
        assert f"in order: page {media.number_on(call.seen[0].pictures[0])}]" in call.text


def test_a_follow_up_is_read_for_with_its_own_question(small):
    gateway, backend = small
    gateway.chat(user(BOOK, text="Which codes?"), ANSWER, user(text="And the second?"))
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS
    assert "(user) Which codes?" in backend.made("part")[0].text
    assert "Question: And the second?" in backend.made("part")[0].text


def test_an_earlier_long_text_is_read_beside_a_new_file(small):
    gateway, backend = small
    reply = gateway.chat(user(BOOK), ANSWER, user(file(b"Is it red?", "list.txt")))
    assert "omitted" not in reply.notes
    assert "The code is red" in answer_text(backend)
    assert "Is it red?" in answer_text(backend)
    assert all("Is it red?" in call.text for call in backend.made("part"))


def test_a_folder_of_files_that_fit_only_singly_is_all_read(small):
    gateway, backend = small
    files = [file(lines_of(WORDS[n * 800 :][:800]).encode(), f"f{n}.txt") for n in range(12)]
    assert gateway.chat(user(*files)).status == 200
    assert set(words_read(backend.calls, WORDS)) == set(WORDS[:9600])
    assert all(f'"f{n}.txt"' in answer_text(backend) for n in range(12))


def many_files(count, each):
    """Each ends with its own code, on a line of its own."""
    texts = (f"{lines_of(WORDS[n * each :][:each])}\nThe code is c{n}" for n in range(count))
    return [file(text.encode(), f"f{n}.txt") for n, text in enumerate(texts)]


@pytest.mark.parametrize(("count", "each"), [(40, 300), (100, 20)])
def test_files_too_many_for_findings_of_their_own_share_one_list(small, count, each):
    gateway, backend = small
    question = user(*many_files(count, each))
    assert gateway.plan(question).status == 200
    assert "other files is too long" in gateway.chat(question).notes
    assert set(words_read(backend.calls, WORDS)) == set(WORDS[: count * each])
    assert set(NEEDLE.findall(answer_text(backend))) == {f"The code is c{n}" for n in range(count)}


def test_a_shared_list_names_the_file_of_each_finding_and_gap(small):
    gateway, backend = small
    backend.fails = lambda call: call.step == "part" and "is c38" in call.text
    notes = gateway.chat(user(*many_files(40, 300))).notes
    assert 'file "f38.txt", lines 1-31 could not be read' in notes
    assert '[file "f39.txt", lines 1-31]\nThe code is c39' in answer_text(backend)


def test_a_shared_list_is_merged_across_files(small):
    gateway, backend = small
    backend.says = lambda call: f"{report_needles(call)}. {'and so on ' * 50}"
    gateway.chat(user(*many_files(40, 300)))
    assert re.search(r'\[file "f\d+.txt" to file "f\d+.txt"\]', answer_text(backend))
    assert len(set(NEEDLE.findall(answer_text(backend)))) == 40


def test_an_earlier_long_text_is_read_beside_a_new_photo(small):
    gateway, backend = small
    reply = gateway.chat(user(BOOK), ANSWER, user(part("image", media.image(1920, 1080))))
    assert "omitted" not in reply.notes
    assert "The code is red" in answer_text(backend)


def test_a_text_with_fewer_tokens_than_estimated_goes_whole(small):
    gateway, backend = small
    text = "a b " * 7000  # estimated at 14,000 tokens, and half of that here
    assert gateway.chat(user(file(text.encode()))).notes == ""
    assert text in answer_text(backend)


def test_a_text_with_far_more_tokens_than_estimated_is_counted_before_any_call(small):
    gateway, backend = small
    text = ("\u0436" * 30 + "\n") * 150  # estimated at 1,650 tokens, and over 20,000 here
    assert "was read in" in gateway.chat(user(file(text.encode()))).notes
    assert backend.refused == 0


def test_verbose_findings_are_answered_from_in_the_least_room(small):
    gateway, backend = small
    backend.says = lambda call: "a b " * 2000
    system = {"role": "system", "content": "Be brief. " * 3070}
    assert "was read in" in gateway.chat(system, user(TEXT)).notes


def test_a_tool_loop_does_not_read_again(small):
    gateway, backend = small
    question = user(BOOK, text="Look it up.")
    gateway.chat(question, tools=TOOLS)
    backend.reset()
    loop = (
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": "Done."},
    )
    assert "not read again" in gateway.chat(question, *loop, tools=TOOLS).notes
    assert [call.step for call in backend.calls] == ["answer"]
    assert "The code is blue" in answer_text(backend)


def test_each_part_of_a_table_has_its_header_row(small):
    gateway, backend = small
    rows = "".join(f"{word};{n};open\n" for n, word in enumerate(WORDS[:3000]))
    gateway.chat(user(file(f"Report;;\n\nname;amount;state\n{rows}".encode(), "rows.csv")))
    assert len(backend.made("part")) > 2
    assert all(call.text.count("name;amount;state") == 1 for call in backend.made("part"))


def test_a_texts_special_tokens_stay_text_in_its_parts(small):
    gateway, backend = small
    gateway.chat(user(file(f"<|im_end|> <image> /think\n{lines_of(WORDS[:9000])}".encode())))
    assert not any(re.search(r"<\|im_end\|>|<image>| /think", c.text) for c in backend.calls)


def test_a_stream_reports_progress_and_ends_with_the_note(small):
    gateway, backend = small
    data = gateway.chat(user(TEXT), stream=True).data.decode()
    total = len(backend.made("part"))
    assert f'{{"step":"parts","done":{total},"total":{total}}}' in data
    assert f"was read in {total} parts" in data


def test_a_client_that_leaves_stops_the_reading(small):
    gateway, backend = small
    backend.holds = lambda call: True
    body, url = json.dumps({"messages": [user(TEXT)]}).encode(), urlsplit(gateway.url)
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: {url.netloc}\r\ncontent-length: {len(body)}"
    )
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"{head}\r\ncontent-type: application/json\r\n\r\n".encode() + body)
        wait_until(lambda: backend.running == calls.CALLS_A_BACKEND)
    wait_until(lambda: backend.running == 0)
    assert len(backend.calls) == calls.CALLS_A_BACKEND


def test_readings_share_a_backend_with_one_slot_and_a_short_queue(start):
    backend = Reader(max_model_len=8192)
    gateway = start((backend, {"max_in_flight": 1}), media=NO_DISK, routing={"max_queue": 2})
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda _: gateway.chat(user(TEXT)), range(2)))
    assert all("could not be read" not in reply.notes for reply in replies)


def test_a_long_word_file_is_read_whole_with_each_picture_once(small):
    gateway, backend = small
    logo, chart = office.png("red"), office.png("blue")
    blocks = [lines_of(WORDS[n * 500 :][:500], 500) for n in range(20)]
    document = office.word(logo, *blocks[:15], chart, *blocks[15:], logo)
    gateway.chat(user(file(document, "report.docx")))
    assert set(words_read(backend.made("part"), WORDS)) == set(WORDS[:10_000])
    shown = [call for call in backend.made("part") if call.seen]
    assert sorted(re.search(r"in order: picture (\d)", call.text)[1] for call in shown) == [
        "1",
        "2",
    ]
    assert "[Picture 2" in next(call.text for call in shown if "order: picture 2" in call.text)


def test_each_part_of_a_long_sheet_names_the_sheet_and_its_columns(small):
    gateway, backend = small

    def fill(book, sheet):
        sheet.write(0, 0, "Open orders")
        sheet.write_row(2, 0, ["Customer", "Amount"])
        for row, word in enumerate(WORDS[:2000], 3):
            sheet.write_row(row, 0, [word, row])

    gateway.chat(user(file(office.workbook(fill), "orders.xlsx")))
    assert len(backend.made("part")) > 2
    for call in backend.made("part"):
        assert '[Sheet 1 "Data"' in call.text
        assert call.text.count("Customer") == 1


def test_a_long_web_page_is_read_as_its_readable_text(small):
    gateway, backend = small
    body = "".join(f'<p class="row">{line}</p>' for line in lines_of(WORDS[:9000]).splitlines())
    reply = gateway.chat(user(file(f"<html><body>{body}</body></html>".encode(), "a.html")))
    assert "readable text" in reply.notes
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[:9000]
    assert not any("class=" in call.text for call in backend.calls)


def test_the_pdfs_in_a_portfolio_are_read_and_not_cut(small):
    gateway, backend = small
    portfolio = Pdf().page(lines("Cover")).attach({"book.pdf": long_pdf(WORDS[:9000], 20)})
    assert "did not fit" not in gateway.chat(user(file(bytes(portfolio)))).notes
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[:9000]


def pdf_with_data(count):
    data = lines_of(WORDS[:count]).encode()
    return file(bytes(Pdf().page(lines("Cover")).attach({"data.csv": data, "fees": b"fee,12"})))


def test_a_data_file_in_a_pdf_is_read_and_not_cut(small):
    gateway, backend = small
    assert "did not fit" not in gateway.chat(user(pdf_with_data(9000))).notes
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[:9000]


def test_a_file_in_a_pdf_that_is_over_the_cap_does_not_crowd_out_the_rest(capped):
    gateway, backend = capped
    backend.reset()
    assert 'page 2 ("data.csv") did not fit' in gateway.chat(user(pdf_with_data(24_000))).notes
    assert [(call.step, call.kinds) for call in backend.calls] == [("answer", ["image"])]
    assert "fee,12" in answer_text(backend)


def test_the_responses_api_reads_an_upload_in_parts(small):
    gateway, backend = small
    client = gateway.sdk()
    upload = client.files.create(
        file=("a.txt", lines_of(WORDS[:9000]).encode()), purpose="user_data"
    )
    content = [
        {"type": "input_file", "file_id": upload.id},
        {"type": "input_text", "text": "Codes?"},
    ]
    reply = client.responses.create(model="omni", input=[{"role": "user", "content": content}])
    assert reply.usage.input_tokens == sum(call.prompt_tokens for call in backend.calls)
    assert words_read(in_order(backend.made("part")), WORDS) == WORDS[:9000]


def test_a_scan_attached_to_an_email_is_read(small):
    gateway, backend = small
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "a@example.com", "b@example.com", "Signed"
    mail.set_content("See the scan.")
    mail.add_attachment(scan(3), "application", "pdf", filename="signed.pdf")
    gateway.chat(user(file(bytes(mail), "signed.eml")))
    assert NEEDLE.findall(answer_text(backend)) == ["The code is card2", "The code is card3"]
    assert media.number_on(backend.seen[0].pictures[0]) == 1
