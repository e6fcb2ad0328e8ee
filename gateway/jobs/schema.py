"""The schemas of the Batch API, for the OpenAPI document."""

from typing import Literal

from pydantic import Field, PositiveInt

from gateway.formats.schema import Count, Schema, optional
from gateway.jobs.batch_request import ENDPOINTS


class OutputExpiry(Schema):
    anchor: Literal["created_at"] = optional()
    seconds: PositiveInt


class BatchSettings(Schema):
    input_file_id: str = Field(description="A JSONL file with the purpose `batch`")
    endpoint: str = Field(json_schema_extra={"enum": list(ENDPOINTS)})
    completion_window: str = Field(description="`24h`, unless the operator allows others")
    metadata: dict[str, str] | None = None


class BatchRequestSchema(BatchSettings):
    output_expires_after: OutputExpiry = optional()


class BatchError(Schema):
    code: str
    message: str
    param: str | None
    line: PositiveInt | None


class BatchErrorList(Schema):
    object: Literal["list"]
    data: list[BatchError]


class RequestCounts(Schema):
    total: Count
    completed: Count
    failed: Count


class BatchUsage(Schema):
    input_tokens: Count
    input_tokens_details: dict[str, Count]
    output_tokens: Count
    output_tokens_details: dict[str, Count]
    total_tokens: Count


class Batch(BatchSettings):
    id: str
    object: Literal["batch"]
    status: Literal[
        "validating",
        "in_progress",
        "finalizing",
        "completed",
        "failed",
        "expired",
        "cancelling",
        "cancelled",
    ]
    model: str | None = Field(description="The one that every line names, if there is one")
    request_counts: RequestCounts
    errors: BatchErrorList | None
    output_file_id: str | None
    error_file_id: str | None
    usage: BatchUsage | None = Field(description="Once it has ended")
    created_at: Count
    expires_at: Count
    in_progress_at: Count | None
    finalizing_at: Count | None
    completed_at: Count | None
    failed_at: Count | None
    expired_at: Count | None
    cancelling_at: Count | None
    cancelled_at: Count | None
