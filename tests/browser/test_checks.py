"""The checks that every page gets can fail, in both browsers."""

import pytest
from aiohttp import web

from tests.support.browser import accessibility_faults, watch
from tests.support.serving import WebServer, wait_until

pytestmark = pytest.mark.firefox
PAGE = """<!doctype html><html lang="en"><title>A page</title>
<main><h1>A page</h1><label>Name <input></label></main></html>"""


@pytest.fixture(scope="module")
def sites():
    async def page(_):
        policy = {"content-security-policy": "default-src 'self'; img-src *"}
        return web.Response(text=PAGE, content_type="text/html", headers=policy)

    servers = [WebServer([web.get("/", page)]).start() for _ in range(2)]
    yield servers
    for server in servers:
        server.stop()


def test_an_error_a_breach_of_policy_and_another_origin_are_faults_in_any_tab(tab, sites):
    own, other = sites
    faults = watch(tab.context, {own.url})
    second = tab.context.new_page()
    second.goto(own.url)
    assert faults == []

    def causes(script, words):
        second.evaluate(f"() => {{ {script} }}")
        # Events arrive only during a call to Playwright.
        return wait_until(lambda: second.title() and any(words in fault for fault in faults))

    assert causes("setTimeout(() => { throw Error('thrown') })", "thrown")
    assert causes("Promise.reject(Error('rejected'))", "rejected")
    assert causes("document.body.setAttribute('style', 'color: red')", "inline style")
    assert causes(f"new Image().src = '{other.url}/a.png'", f"request for {other.url}/a.png")


def test_a_field_with_no_label_is_an_accessibility_fault(visit, sites):
    page = visit(sites[0])
    assert accessibility_faults(page) == []
    page.evaluate("document.querySelector('label').firstChild.remove()")
    (fault,) = accessibility_faults(page)
    assert fault.startswith("label at input: ")
