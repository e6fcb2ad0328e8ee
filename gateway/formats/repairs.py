"""The kinds of repair that decoding makes to a request. Each is a label in metrics, and a note."""

from typing import Literal

RAW_ARGUMENTS = "raw_arguments"

Repair = Literal[
    "lone_surrogate",
    "developer_role",
    "past_thought",
    "past_arguments",
    "result_order",
    "result_missing",
    "result_repeated",
    "result_id",
    "result_labelled",
]
NOTES: dict[Repair, str] = {
    "lone_surrogate": "Half of a character (a lone surrogate) was replaced by U+FFFD.",
    "developer_role": "The developer role was sent as system, which the template knows.",
    "past_thought": "Think tags in a past answer were moved to its reasoning.",
    "past_arguments": f"Past tool arguments that were no JSON object went in '{RAW_ARGUMENTS}'.",
    "result_order": "Tool results were moved to follow their calls, in the order of the calls.",
    "result_missing": "A tool call with no result was given one that says so.",
    "result_repeated": "Tool results with the same call id were joined into one.",
    "result_id": "Tool results whose ids match no call were matched by name, or else by order.",
    "result_labelled": "A tool result that answers none of the calls just before it was labelled.",
}
