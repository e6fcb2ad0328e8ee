"""What a page sees when the gateway refuses its upload before reading the body."""

import pytest

from tests.support.stand_in import StandIn

pytestmark = pytest.mark.firefox
KEYS = [
    {"name": "a", "key": "a-long-enough-key"},
    {"name": "b", "key": "a-limited-long-key", "requests_per_minute": 1},
]
MB = 10**6
UPLOAD = """([key, size]) => new Promise((resolve) => {
    const request = new XMLHttpRequest(), form = new FormData();
    form.append("file", new Blob([new Uint8Array(size)]), "a.mp4");
    request.open("POST", "/v1/files");
    request.setRequestHeader("authorization", `Bearer ${key}`);
    request.responseType = "json";
    request.onloadend = () => resolve(
        [request.status, request.response?.error.code, !!request.getResponseHeader("retry-after")]
    );
    request.send(form);
})"""


def test_a_page_gets_the_status_and_the_error(start, tab):
    limits = {"server": {"max_upload_bytes": 40 * MB}, "store": {"max_key_bytes": MB}}
    gateway = start(StandIn(), keys=KEYS, **limits)
    (key, limited), size = (each["key"] for each in KEYS), 32 * MB  # more than sockets buffer
    tab.goto(gateway.url)
    gateway.with_key(limited).send("/v1/files")
    assert tab.evaluate(UPLOAD, [limited, size]) == [429, "rate_limit_exceeded", True]
    assert tab.evaluate(UPLOAD, ["wrong", size]) == [401, "invalid_api_key", False]
    assert tab.evaluate(UPLOAD, [key, size]) == [413, "storage_quota_exceeded", False]
    assert tab.evaluate(UPLOAD, [key, 41 * MB]) == [413, "body_too_large", False]
