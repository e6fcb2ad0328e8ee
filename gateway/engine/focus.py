"""Add frames around the times that a question names, to videos that are already analysed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gateway.core.errors import EmptyClipError, InvalidRequestError
from gateway.core.request import Request
from gateway.media.service import MediaService
from gateway.media.types import AnalysedMedia, AnalysisJob, VideoInfo
from gateway.planning.focus import focus_jobs, questions_of, read_questions, with_clips, with_focus
from gateway.workers.offload import offload
from gateway.workers.workspace import Workspace

INLINE_TEXT = 2048  # characters; more are read in a worker


async def add_focus(
    request: Request,
    jobs: Sequence[AnalysisJob],
    items: Sequence[AnalysedMedia],
    media: MediaService,
    workspace: Workspace,
) -> Sequence[AnalysedMedia]:
    """Return the items that `jobs` gave, with their focus. A clip that fails costs only a note."""
    lengths_ms = [item.info.duration_ms for item in items if isinstance(item.info, VideoInfo)]
    if not lengths_ms or request.task != "chat":
        return items
    questions = await offload(request.text_bytes, questions_of, request)
    longest_s = math.ceil(max(lengths_ms) / 1000)
    if (chars := sum(len(question.text) for question in questions)) > INLINE_TEXT:
        readings = await media.parse(
            read_questions, questions, longest_s, workspace=workspace, size=chars
        )
    else:
        readings = read_questions(questions, longest_s)
    items = with_focus(items, jobs, readings)

    notes: dict[str | None, str] = {}

    def note(fault: InvalidRequestError) -> bool:
        if not isinstance(fault, EmptyClipError):
            why = fault.message.removeprefix(f"{fault.param}: ")
            notes[fault.param] = f"the frames at a time in the question could not be read. {why}"
        return True

    clips = await media.analyse(focus_jobs(items, jobs), workspace, note)
    return [
        replace(item, notes=(*item.notes, notes[item.part.param]))
        if item.part.param in notes
        else item
        for item in with_clips(items, clips)
    ]
