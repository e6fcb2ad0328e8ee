"""Encode a plan for POST /v1/gateway/plan."""

from gateway.chat.request import Json
from gateway.fit.pieces import AudioForm, ImageForm, Piece, TextForm, VideoForm
from gateway.fit.plan import Plan
from gateway.fit.savings import tokens_before
from gateway.fleet.preview import Preview
from gateway.fleet.router import Bid
from gateway.models.base import SAMPLE_RATE


def plan_body(plan: Plan) -> Json:
    return {
        "backend": plan.backend.name,
        "media_tokens": plan.media_tokens,
        "tokens_exact": plan.backend.family.exact_tokens,
        "media": [_describe(piece) for piece in plan.media],
        "text": [_describe(piece) for piece in plan.pieces if piece.kind == "text"],
        "notes": plan.notes,
    }


def preview_body(preview: Preview) -> Json:
    plan = preview.plan
    return plan_body(plan) | {
        "tokens_before": tokens_before(preview.items, plan),
        "candidates": [_candidate(bid) | {"why": why} for bid, why in preview.bids],
        "refused": [{"backend": name, "why": why} for name, why in preview.refusals.items()],
    }


def _candidate(bid: Bid) -> Json:
    return {
        "backend": bid.member.name,
        "state": bid.member.state,
        "in_flight": bid.member.load.requests,
        "loss": round(bid.plan.loss, 3),
        "prompt_tokens": bid.plan.prompt_tokens,
        "warm_tokens": round(bid.plan.prompt_tokens - bid.new_tokens),
        "expected_s": round(bid.finish_s, 3),
    }


def _describe(piece: Piece) -> Json:
    common = {"part": piece.part.param, "kind": piece.kind, "tokens": piece.tokens}
    match form := piece.form:
        case ImageForm():
            return common | form.size._asdict() | ({"page": form.page} if form.page else {})
        case AudioForm():
            return common | {"offset_s": form.first / SAMPLE_RATE, "duration_s": form.duration_s}
        case TextForm():
            return common | {"pages": form.pages}
        case VideoForm():
            return {
                **common,
                **form.facts.size._asdict(),
                "form": "jpeg_sequence" if form.frames.period_ms is None else "mp4",
                "scanned_frames": len(form.facts.times_ms),
                "scan_interval_s": form.facts.interval_ms / 1000,
                "timestamps_s": [time_ms / 1000 for time_ms in form.frames.times_ms],
            }
