"""What travels with one request through the pipeline."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from gateway.media.workspace import Workspace
from gateway.reply.events import Update

Batches = AsyncGenerator[list[Update], None]


@dataclass
class Report:
    """What the client is told about how its request was served."""

    backend: str = ""
    media_tokens: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Exchange:
    id: str
    workspace: Workspace
    report: Report = field(default_factory=Report)
    queued: bool = False
