"""A selection that holds nothing has its own error, so that a caller can tell it from damage."""

import pytest

from gateway.config.media import DocumentSettings
from gateway.core.errors import EmptyClipError
from gateway.core.options import Clip
from gateway.core.request import SequenceClock
from gateway.families.omni import Omni
from gateway.media.audio import analyse_audio
from gateway.media.document.analyse import analyse_document
from gateway.media.files import hash_file
from gateway.media.types import DecodeBudget, SamplingSpec
from gateway.media.video.analyse import analyse_sequence, analyse_video
from gateway.media.video.index import read_index
from gateway.media.video.readers import PyavReader
from tests.support import documents, media

LATE = SamplingSpec(Omni(), 2, start_s=9)


@pytest.fixture
def stored(tmp_path):
    def store(data, frame_bytes=()):
        (tmp_path / "in").write_bytes(data)
        return hash_file(tmp_path / "in", frame_bytes)

    return store


def test_a_clip_after_the_end_of_a_video(stored, tmp_path):
    path = stored(media.video(1)).path
    reader = PyavReader(path, read_index(path), Omni(), DecodeBudget())
    with pytest.raises(EmptyClipError):
        analyse_video(reader, LATE, 60, tmp_path / "out")


def test_a_clip_after_the_end_of_a_sequence(stored, tmp_path):
    source = stored(media.image(), (len(media.image()),))
    with pytest.raises(EmptyClipError):
        analyse_sequence(source, SequenceClock(), LATE, 10**6, tmp_path / "out")


def test_a_clip_after_the_end_of_a_recording(stored, tmp_path):
    with pytest.raises(EmptyClipError):
        analyse_audio(stored(media.audio(1)), Clip(start_s=9), None, 60, tmp_path / "out")


def test_pages_after_the_end_of_a_document(stored, tmp_path):
    source = stored(documents.report(2))
    with pytest.raises(EmptyClipError):
        analyse_document(source, ((3, 4),), DocumentSettings(), 10**8, tmp_path / "out")
