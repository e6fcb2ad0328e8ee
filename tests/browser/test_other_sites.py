"""What a page of another site can do to a gateway, in a real browser."""

from tests.support.serving import WebServer, wait_until
from tests.support.stand_in import StandIn


def test_another_site_cannot_post_a_form_or_a_blind_request(tab, start, request):
    backend, site = StandIn(), WebServer([]).start()
    request.addfinalizer(site.stop)
    gateway = start(backend)
    tab.goto(site.url)
    before = len(backend.requests)
    post = """url => {
        const form = new FormData();
        form.set("prompt", "Hi");
        const bodies = [form, '{"messages": [{"role": "user", "content": "Hi"}]}'];
        return Promise.all(bodies.map(body => fetch(url, {method: "POST", mode: "no-cors", body})));
    }"""
    tab.evaluate(post, f"{gateway.url}/v1/chat/completions")
    wait_until(lambda: gateway.metric("requests_total", error="origin_not_allowed") == 2)
    assert len(backend.requests) == before


def test_a_browser_lets_only_a_listed_site_read_a_reply(tab, start):
    sites = WebServer([]).start(), WebServer([]).start()
    gateway = start(StandIn(), server={"cors_origins": [sites[0].url]})
    call = """url => fetch(url, {
        method: "POST", headers: {authorization: "Bearer a"}, body: '{"input": "Hi"}'
    }).then(reply => reply.headers.get("x-gateway-backend"), () => "blocked")"""
    outcomes = []
    for site in sites:
        tab.goto(site.url)
        outcomes.append(tab.evaluate(call, f"{gateway.url}/v1/responses"))
        site.stop()
    assert outcomes == ["a", "blocked"]
