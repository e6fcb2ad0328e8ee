"""What travels with one request through the pipeline."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from gateway.access.account import Account
from gateway.config.access import KeySettings
from gateway.media.workspace import Workspace
from gateway.reply.events import Update
from gateway.telemetry.record import Record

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
    record: Record = field(default_factory=Record)
    key: KeySettings | None = None
    account: Account | None = None  # if the key has limits
    report: Report = field(default_factory=Report)
    queued: bool = False

    def part(self, name: str, workspace: Workspace) -> "Exchange":
        """For work that is done on this request's behalf, and counted as its own."""
        return Exchange(name, workspace, self.record, self.key, self.account)
