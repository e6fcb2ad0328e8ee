"""The schemas of the routes that are not a wire format's: files, models, the plan and probes."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveInt

from gateway.config.capabilities import Server
from gateway.formats.chat.schema import OPERATION as CHAT
from gateway.formats.messages.schema import COUNT_BODIES
from gateway.formats.responses.schema import InputTokens, Item, Response, ResponseRequest
from gateway.formats.schema import FORM, JSON, Bodies, Count, Notes, Schema, optional
from gateway.jobs.schema import Batch, BatchRequestSchema
from gateway.media.types import ContentKind, PageUnit
from gateway.server.routes.files import KIND_HEADER, PURPOSES
from gateway.server.routes.uploads import CompleteUploadRequest, UploadRequest

State = Literal["up", "failing", "down", "draining"]
_KIND = {
    KIND_HEADER: {
        "description": "What the content is. Absent if the file is faulty or was not probed",
        "schema": {"type": "string", "enum": list(get_args(ContentKind))},
    }
}


class FileForm(Schema):
    file: bytes
    purpose: str = optional(default=PURPOSES[0], json_schema_extra={"enum": list(PURPOSES)})
    ttl_s: int = optional(
        "How long to keep it. The default and the most is `store.ttl_s`",
        alias="expires_after[seconds]",
        ge=1,
    )


class File(Schema):
    id: str
    object: Literal["file"]
    bytes: Count
    created_at: Count
    expires_at: Count
    filename: str
    purpose: str
    status: Literal["processed", "error"] = Field(description="`error` if no model could take it")
    status_details: str | None = None


class DocumentPage(Schema):
    page: PositiveInt
    pages: PositiveInt = Field(description="How many there are, with those of attached files")
    unit: PageUnit
    title: str = Field(description="Such as a sheet's name, or that of the attached file")
    text: str
    images: list[str] = Field(description="Data URLs of the page, or else of its pictures")
    notes: Notes


class UploadSchema(Schema):
    id: str
    object: Literal["upload"]
    bytes: Count
    created_at: Count
    expires_at: Count
    filename: str
    purpose: str
    status: Literal["pending", "completed", "cancelled"]
    file: File | None = Field(description="Null until it is completed")


class UploadPartForm(Schema):
    data: bytes


class UploadPartSchema(Schema):
    id: str
    object: Literal["upload.part"]
    created_at: Count
    upload_id: str


class Deleted(Schema):
    id: str
    object: Literal["file", "response"]
    deleted: Literal[True]


class PageSchema(Schema):
    object: Literal["list"]
    data: Sequence[Any]
    first_id: str
    last_id: str
    has_more: bool


class FilePage(PageSchema):
    data: list[File]


class BatchPage(PageSchema):
    data: list[Batch]


class ItemPage(PageSchema):
    data: list[Item]


class ModelSchema(Schema):
    id: str
    object: Literal["model"]
    created: Count
    owned_by: str
    max_model_len: int | None


class ModelList(Schema):
    object: Literal["list"]
    data: list[ModelSchema]


class ThumbnailSchema(Schema):
    time_s: NonNegativeFloat
    fate: Literal["kept", "still", "thinned"]
    url: str


class FocusSchema(Schema):
    """A moment or a range that the question names."""

    start_s: NonNegativeFloat
    end_s: NonNegativeFloat
    frames: Count = Field(description="Those within 5 s of the moment, or in the range")


class Piece(Schema, extra="forbid"):
    """One part, as the backend would get it."""

    part: str = Field(description="Its path in the request")
    kind: Literal["image", "video", "audio", "text"]
    tokens: Count
    width: Count = optional()
    height: Count = optional()
    page: PositiveInt = optional()
    pages: list[PositiveInt] = optional()
    offset_s: NonNegativeFloat = optional()
    duration_s: NonNegativeFloat = optional()
    form: Literal["jpeg_sequence", "mp4"] = optional()
    offered_frames: Count = optional("Those of the clip at the frame rate that was asked for")
    scanned_frames: Count = optional()
    source_duration_s: NonNegativeFloat = optional("The whole video's, whatever the clip")
    clock_offset_s: NonNegativeFloat = optional("The time in the file of the model's 0 s")
    scan_interval_s: NonNegativeFloat = optional()
    timestamps_s: list[NonNegativeFloat] = optional()
    source_times_s: list[NonNegativeFloat] = optional("The times in the file of an MP4's frames")
    focus: list[FocusSchema] = optional()
    caption: str = optional("The line after a video that tells the model how it was sampled")
    filmstrip: list[ThumbnailSchema] = optional()


class CandidateSchema(Schema):
    backend: str
    state: State
    in_flight: Count
    loss: float = Field(description="0 if nothing is lost, and about 1 for each item that is")
    prompt_tokens: Count
    warm_tokens: Count
    expected_s: NonNegativeFloat
    why: str = Field(description="Why it won or lost")


class Refusal(Schema):
    backend: str
    why: str


class PlanSchema(Schema):
    backend: str
    media_tokens: Count
    tokens_before: int = Field(description="The media's tokens with nothing pruned or shrunk")
    tokens_exact: bool
    media: list[Piece]
    text: list[Piece]
    notes: Notes
    losses: list[str] = Field(description="The notes on media that is reduced or left out")
    candidates: list[CandidateSchema]
    refused: list[Refusal]
    queued: Count


class LimitsSchema(Schema):
    image: Count = optional()
    video: Count = optional()
    audio: Count = optional()


class BackendSchema(Schema, extra="forbid"):
    name: str
    state: State
    server: Server | None = Field(description="Null for a provider and for the built-in model")
    models: list[str]
    fallback: bool
    in_flight: Count
    max_in_flight: Count
    max_model_len: int | None
    limits: LimitsSchema | None


class FleetSchema(Schema):
    backends: list[BackendSchema]
    queued: Count


class InputModalities(Schema):
    text_tokens: Count
    image_tokens: Count
    audio_tokens: Count
    video_tokens: Count


class KeyUsage(Schema):
    """What one key has used of one model."""

    key: str = Field(description="Its name, which is empty on a gateway that has no keys")
    model: str = Field(description="The name that was asked for, which may be an alias")
    requests: Count
    input_tokens: Count
    input_tokens_details: InputModalities
    output_tokens: Count


class UsageList(Schema):
    object: Literal["list"]
    since: Count = Field(description="The Unix time from which these totals count")
    until: Count
    data: list[KeyUsage]


class Health(Schema):
    status: Literal["ok"]


class Ready(Schema):
    ready: bool
    stopping: bool = optional()
    redis: Literal["up", "down"] = optional()
    spool: Literal["unwritable"] = optional()
    backends: dict[str, State] = optional("Shown only to a key")


BODIES = {  # by each route's operation_id
    "plan": Bodies("The plan", {JSON: PlanSchema}, CHAT.bodies.request),
    "countMessageTokens": COUNT_BODIES,
    "getResponse": Bodies("The response", {JSON: Response}),
    "cancelResponse": Bodies("The cancelled response", {JSON: Response}),
    "deleteResponse": Bodies("It is gone", {JSON: Deleted}),
    "listInputItems": Bodies("A page of items", {JSON: ItemPage}),
    "countInputTokens": Bodies("The count", {JSON: InputTokens}, {JSON: ResponseRequest}),
    "createFile": Bodies("The file", {JSON: File}, {FORM: FileForm}, headers=_KIND),
    "listFiles": Bodies("A page of files", {JSON: FilePage}),
    "getFile": Bodies("The file", {JSON: File}),
    "deleteFile": Bodies("It is gone", {JSON: Deleted}),
    "getFileContent": Bodies(
        "The content",
        {"application/octet-stream": bytes},
        statuses={206: "The part that a Range header asked for"},
    ),
    "getFilePage": Bodies("The page", {JSON: DocumentPage}),
    "createUpload": Bodies("The upload", {JSON: UploadSchema}, {JSON: UploadRequest}),
    "addUploadPart": Bodies("The part", {JSON: UploadPartSchema}, {FORM: UploadPartForm}),
    "completeUpload": Bodies(
        "The upload, with its file",
        {JSON: UploadSchema},
        {JSON: CompleteUploadRequest},
        headers=_KIND,
    ),
    "cancelUpload": Bodies("The upload", {JSON: UploadSchema}),
    "createBatch": Bodies("The batch", {JSON: Batch}, {JSON: BatchRequestSchema}),
    "listBatches": Bodies("A page of batches", {JSON: BatchPage}),
    "getBatch": Bodies("The batch", {JSON: Batch}),
    "cancelBatch": Bodies("The batch", {JSON: Batch}),
    "listModels": Bodies("Every name that `model` may hold", {JSON: ModelList}),
    "getModel": Bodies("The model", {JSON: ModelSchema}),
    "listBackends": Bodies("The fleet", {JSON: FleetSchema}),
    "getUsage": Bodies("The totals of all workers and replicas", {JSON: UsageList}),
    "metrics": Bodies("Those of all this gateway's workers", {"text/plain": str}),
    "health": Bodies("It lives", {JSON: Health}),
    "ready": Bodies(
        "A backend is up",
        {JSON: Ready},
        statuses={503: "None is up, the spool is unwritable, or the gateway is stopping"},
    ),
}
