"""The check of the GPU that decodes video."""

from gateway.config.media import MediaSettings
from gateway.core.errors import NvdecError
from gateway.doctor.findings import Finding
from gateway.media.nvdec.check import FIX, try_gpu


def gpu_finding(settings: MediaSettings) -> Finding:
    """Decode a tiny clip on the GPU, and report how that went. Blocks."""
    gpu = f"GPU {settings.video.nvdec.gpu}"
    try:
        return Finding("NVDEC", "ok", f"{gpu}, {try_gpu(settings)}, decodes video.")
    except NvdecError as error:
        if error.reason == "out_of_memory":
            seen = f"{gpu} is full, so video would be decoded in software."
            return Finding("NVDEC", "note", seen, "Lower vLLM's --gpu-memory-utilization.")
        return Finding("NVDEC", "fault", f"{gpu} cannot be used: {error}.", FIX)
