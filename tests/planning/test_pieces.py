"""Where a recording is cut for transcription."""

from hypothesis import given
from hypothesis import strategies as st

from gateway.media.types import AudioInfo, SpeechSpan
from gateway.planning.pieces import cut_into_pieces
from tests.support.plans import FILE

RATE = 16000


def sound_of(*lengths):
    """Pairs of a pause and the speech after it, in samples."""
    spans, at = [], 0
    for pause, speech in lengths:
        spans.append(SpeechSpan(at + pause, at := at + pause + speech))
    return AudioInfo(FILE, at + RATE, silent=False, speech=tuple(spans))


def times(pieces):
    return [(piece.first / RATE, (piece.first + piece.samples) / RATE) for piece in pieces]


@given(
    st.lists(st.tuples(st.integers(0, 5 * RATE), st.integers(1, 70 * RATE)), max_size=20),
    st.sampled_from([0.5, 2, 30, 600]),
)
def test_all_speech_is_sent_once_in_pieces_that_fit(lengths, longest_s):
    sound = sound_of(*lengths)
    pieces, end = cut_into_pieces(sound, longest_s), 0
    for piece in pieces:
        assert end <= piece.first
        assert piece.samples <= longest_s * RATE
        assert all(0 <= span.first < span.end <= piece.samples for span in piece.speech)
        end = piece.first + piece.samples
    assert end <= sound.samples
    sent = sum(span.end - span.first for piece in pieces for span in piece.speech)
    assert sent == sum(speech for _, speech in lengths)


def test_long_silence_is_left_out_and_short_pauses_are_not():
    sound = sound_of((10 * RATE, RATE), (2 * RATE, RATE), (4 * RATE, RATE))
    assert times(cut_into_pieces(sound, 30)) == [(9.7, 14.3), (17.7, 19.3)]


def test_a_full_piece_ends_at_the_longest_pause_of_its_second_half():
    pauses = 0, 2 * RATE, RATE // 2, RATE, RATE // 2
    sound = sound_of(*((pause, 6 * RATE) for pause in pauses))
    assert times(cut_into_pieces(sound, 30)) == [(0, 20.8), (21.2, 34.3)]


def test_an_hour_of_talk_takes_few_calls():
    assert len(cut_into_pieces(sound_of(*[(RATE, 3 * RATE)] * 900), 30)) < 135
