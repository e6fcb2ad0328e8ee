"""Lay a request's items out as the pieces that one backend will get."""

import math
from collections.abc import Iterator, Sequence

from gateway.chat.request import MediaPart
from gateway.fit.audio import lay_out_audio
from gateway.fit.capabilities import Capabilities
from gateway.fit.document import lay_out_document, lay_out_text
from gateway.fit.facts import AudioFacts, DocumentFacts, ImageFacts, Item, TextFacts, VideoFacts
from gateway.fit.pieces import ImageForm, Note, Piece, Squeeze, TextForm
from gateway.fit.slots import audio_slots, image_slots
from gateway.fit.video import lay_out_video
from gateway.models.base import Size


def lay_out(
    items: Sequence[Item], backend: Capabilities, squeeze: Squeeze, *, drop_old: bool
) -> Iterator[Piece | Note]:
    images = image_slots(items, backend)
    audio = audio_slots(items, backend, drop_old=drop_old)
    first_video = next((item for item in items if isinstance(item.facts, VideoFacts)), None)
    for item in items:
        part, facts = item.part, item.facts
        yield from (Note(part, text) for text in item.notes + facts.notes)
        match facts:
            case ImageFacts():
                yield from _image(part, facts, backend, squeeze)
            case AudioFacts() if not item.transcript:
                if facts.silent:
                    yield Note(part, "the audio is silent.")
                yield from lay_out_audio(part, facts, backend, audio[part.param])
            case VideoFacts():
                mp4 = backend.needs_mp4(first=item is first_video)
                yield from lay_out_video(item, facts, backend, squeeze, mp4=mp4)
                if item.sound:
                    yield from (Note(part, text) for text in item.sound.notes)
                if item.sound and not item.transcript:
                    yield from _soundtrack(part, item.sound, backend, audio[part.param])
            case DocumentFacts():
                yield from lay_out_document(part, facts, backend, images[part.param], squeeze)
            case TextFacts():
                yield lay_out_text(part, facts)
        if transcript := item.transcript:
            yield Piece(part, TextForm(part.stored, (transcript.text,)), transcript.tokens)


def _soundtrack(
    part: MediaPart, sound: AudioFacts, backend: Capabilities, slots: int
) -> Iterator[Piece | Note]:
    if sound.silent:
        yield Note(part, "the soundtrack was not sent: it is silent.")
    elif slots:
        yield from lay_out_audio(part, sound, backend, slots)
    else:
        why = f"too few audio slots are free (the limit is {backend.limits['audio']})"
        yield Note(part, f"the soundtrack was not sent: {why}.", 1)


def _image(
    part: MediaPart, facts: ImageFacts, backend: Capabilities, squeeze: Squeeze
) -> Iterator[Piece | Note]:
    family = backend.family
    used = family.image_size(facts.size)
    size = used if used.area < facts.size.area else facts.size
    full_cost = family.image_tokens(size)
    smaller = Size(*(max(1, round(side * math.sqrt(squeeze.share))) for side in size))
    if (cost := family.image_tokens(smaller)) < full_cost:
        text = f"the image was shrunk from {facts.size} to {smaller} to fit {squeeze.limit}."
        yield Note(part, text, 1 - cost / full_cost)
        size = smaller
    elif size != facts.size:
        yield Note(part, f"the image was resized from {facts.size} to {size}, the model's size.")
    yield Piece(part, ImageForm(part.stored, size), family.image_tokens(size))
