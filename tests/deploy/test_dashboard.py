"""Real Prometheus scrapes two workers, and every query of the dashboard finds something."""

import json
import math
from urllib.parse import urlencode

from tests.support import media
from tests.support.commands import ROOT
from tests.support.deployed import RedisServer
from tests.support.faults import fails
from tests.support.media import part, user
from tests.support.serving import Client, free_port, wait_until


def test_every_panel_has_data(daemon, launch, stand_ins, tmp_path, request):
    request.addfinalizer((redis := RedisServer().start()).stop)
    backend, entries = stand_ins()
    keys = [{"name": "alice", "key": "alice"}, {"name": "scraper", "key": "scraper", "models": []}]
    gateway = launch(backends=entries, keys=keys, redis={"url": redis.url}, server={"workers": 2})
    job = {
        "job_name": "omni-gateway",
        "scrape_interval": "1s",
        "authorization": {"credentials": "scraper"},
        "static_configs": [{"targets": [gateway.url.removeprefix("http://")]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    daemon(
        *("prometheus", f"--config.file={tmp_path}/prometheus.yml"),
        *(f"--storage.tsdb.path={tmp_path}/tsdb", f"--web.listen-address={address}"),
    )
    prometheus, alice = Client(f"http://{address}"), gateway.with_key("alice")
    wait_until(lambda: prometheus.answers("/-/ready"))
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    empty = {target["expr"] for panel in panels for target in panel["targets"]}
    clip = user(part("video", media.video()))

    def has_data(expression):
        query = expression.replace("$__rate_interval", "1m").replace("$job", "omni-gateway")
        found = prometheus.send(f"/api/v1/query?{urlencode({'query': query})}").json["data"]
        return any(math.isfinite(float(series["value"][1])) for series in found["result"])

    def all_have_data():
        for backend.answer in fails(400), None:
            alice.chat(clip, stream=True, gateway={"video": {"max_frames": 2}})
        empty.difference_update(list(filter(has_data, empty)))
        return not empty

    assert wait_until(all_have_data, 90)
