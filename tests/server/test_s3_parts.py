"""s3:// parts in a form, in errors, and beside a store in the same bucket."""

from tests.support.media import part, user
from tests.support.stand_in import StandIn


def test_a_form_names_any_object_but_the_stores(start, bucket):
    fetch, store = {"allow_buckets": [bucket.url]}, {"url": f"{bucket.url}/store"}
    gateway = start(StandIn(), media={"fetch": fetch}, store=store)
    for key in "store/a.txt", "b #1.txt", "c #1.jpg":
        bucket.put(key, b"Some text")
    assert gateway.form("/v1/chat/completions", ("file", f"{bucket.url}/b #1.txt")).status == 200
    assert '"c #1.jpg"' in gateway.refusal(user(part("image", f"{bucket.url}/c #1.jpg")))
    assert "allow_buckets" in gateway.refusal(user(part("image", f"{bucket.url}/store/a.txt")))
