"""Frame a message between our own processes. It imports little, so that a worker starts quickly."""

import pickle

LENGTH_BYTES = 4


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(LENGTH_BYTES) + data
