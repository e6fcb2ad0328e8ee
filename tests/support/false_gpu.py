"""A stand-in for the GPU. It imports little, since workers load it."""

import os

from gateway.config.media import NvdecSettings
from gateway.core.errors import NvdecError


def on_a_false_gpu(job, fault, decoder, *args):
    """Run a job in software. In a GPU's worker, `fault` then spoils its file and is raised."""
    result = job("pyav", *args)
    if not (fault and isinstance(decoder, NvdecSettings)):
        return result
    args[-1].write_bytes(bytes(10**6))
    if fault == "crash":
        os._exit(139)
    raise ValueError if fault == "bug" else NvdecError(fault, "it failed")
