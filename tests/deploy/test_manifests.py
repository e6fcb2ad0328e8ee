"""Compose and a real Kubernetes API server accept deploy/, and its parts agree with each other."""

import json
import shutil

import pytest
import yaml

from gateway.config.load import load_settings
from gateway.config.profiles import profiles
from gateway.config.recipes import arguments, launch_for
from tests.support.commands import ROOT, run
from tests.support.serving import free_port, wait_until

DEPLOY = ROOT / "deploy"
KEYS = {"OMNI_GATEWAY_KEYS": "a=b"}
BUCKET = {"STORE_URL": "s3://bucket/prefix"}
# The contract suite gives this recipe to vLLM's own parser.
RECIPE = launch_for(profiles()["b200"], published=False)
VLLM = ["vllm", "serve", RECIPE.model, *("=".join(flag) for flag in arguments(RECIPE))]


def test_compose_reads_its_file_and_demands_a_key():
    compose = "docker-compose", f"--file={DEPLOY}/compose/compose.yaml", "config", "--format=json"
    assert "omni-gateway key" in run(*compose, env={"OMNI_GATEWAY_KEYS": ""}).stderr
    done = run(*compose, env=KEYS)
    assert done.returncode == 0
    assert done.stderr == ""
    services = json.loads(done.stdout)["services"]
    assert services["vllm"]["image"] == RECIPE.image
    assert services["vllm"]["command"] == VLLM
    assert [name for name, service in services.items() if "ports" in service] == ["gateway"]
    settings = load_settings(DEPLOY / "compose/config/gateway.yaml", KEYS)
    assert settings.backends[0].url == f"http://vllm:{RECIPE.port}/v1"
    assert services["gateway"]["stop_grace_period"] == "5m30s"
    assert settings.server.drain_s == 300
    assert settings.store.url is None


def test_compose_passes_on_a_bucket_and_its_variables():
    compose = "docker-compose", f"--file={DEPLOY}/compose/compose.yaml", "config", "--format=json"
    given = KEYS | BUCKET | {"AWS_ACCESS_KEY_ID": "id", "AWS_ENDPOINT_URL": "http://minio:9000"}
    passed = json.loads(run(*compose, env=given).stdout)["services"]["gateway"]["environment"]
    assert given.items() <= passed.items()
    settings = load_settings(DEPLOY / "compose/config/gateway.yaml", given)
    assert settings.store.url == BUCKET["STORE_URL"]


@pytest.fixture
def kubectl(daemon, tmp_path):
    store, peers, port = (f"http://127.0.0.1:{free_port()}" for _ in range(3))
    daemon(
        *("etcd", f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls={peers}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
    )
    (tmp_path / "tokens").write_text("test,admin,1,system:masters\n")
    assert run("openssl", "genrsa", "-out", tmp_path / "key").returncode == 0
    daemon(
        *("kube-apiserver", f"--etcd-servers={store}", f"--cert-dir={tmp_path}"),
        *("--bind-address=127.0.0.1", f"--secure-port={port.rpartition(':')[2]}"),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *("--service-cluster-ip-range=10.0.0.0/24", f"--token-auth-file={tmp_path}/tokens"),
        *("--service-account-issuer=test", f"--service-account-key-file={tmp_path}/key"),
        f"--service-account-signing-key-file={tmp_path}/key",
    )
    flags = (
        f"--server={port.replace('http', 'https')}",
        "--token=test",
        "--insecure-skip-tls-verify",
    )

    def kubectl(*words):
        own = {"KUBECONFIG": f"{tmp_path}/none", "HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        return run("kubectl", *flags, *words, env=own)

    wait_until(lambda: kubectl("get", "namespace", "default").returncode == 0, 180)
    return kubectl


def test_kubernetes_accepts_the_manifests(kubectl, tmp_path):
    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
    done = kubectl("apply", "--validate=strict", "--kustomize", DEPLOY / "kubernetes")
    assert done.returncode == 0, done.stderr
    # vLLM's image runs as root. The other pods meet the strictest standard.
    assert [('container "vllm"' in line) for line in done.stderr.splitlines()] == [True]

    found = json.loads(kubectl("get", "deployments,statefulsets,services", "-o=json").stdout)
    specs = {(item["kind"], item["metadata"]["name"]): item["spec"] for item in found["items"]}
    pods = {name: spec["template"] for (_, name), spec in specs.items() if "template" in spec}
    for name, pod in pods.items():
        assert specs["Service", name]["selector"] == pod["metadata"]["labels"]
    (vllm,) = pods["vllm"]["spec"]["containers"]
    assert vllm["image"] == RECIPE.image
    assert vllm["args"] == VLLM
    settings = load_settings(DEPLOY / "kubernetes/config.yaml", KEYS)
    assert len(settings.backends) == specs["StatefulSet", "vllm"]["replicas"]
    grace_s = pods["omni-gateway"]["spec"]["terminationGracePeriodSeconds"]
    assert grace_s > settings.server.notice_s + settings.server.drain_s

    check_pods_share_no_volume_with_a_bucket(kubectl)

    broken = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "broken") / "gateway.yaml"
    broken.write_text(broken.read_text().replace("readinessProbe", "readyProbe"))
    assert "readyProbe" in kubectl("apply", "--validate=strict", "-k", broken.parent).stderr


def check_pods_share_no_volume_with_a_bucket(kubectl):
    kubectl("create", "namespace", "s3")
    done = kubectl("apply", "-n=s3", "--validate=strict", "-k", DEPLOY / "kubernetes-s3")
    assert done.returncode == 0, done.stderr
    assert "omni-gateway-store" not in done.stdout
    found = json.loads(kubectl("get", "-n=s3", "deployment/omni-gateway", "-o=json").stdout)
    pod = found["spec"]["template"]["spec"]
    assert {"name": "store", "emptyDir": {}} in pod["volumes"]
    assert {*KEYS, *BUCKET} <= {variable["name"] for variable in pod["containers"][0]["env"]}
    settings = load_settings(DEPLOY / "kubernetes/config.yaml", KEYS | BUCKET)
    assert settings.store.url == BUCKET["STORE_URL"]


def test_valkey_starts_with_the_flags_of_both(daemon):
    compose = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]["valkey"]
    pod, _ = yaml.safe_load_all((DEPLOY / "kubernetes/valkey.yaml").read_text())
    assert compose["command"] == pod["spec"]["template"]["spec"]["containers"][0]["args"]
    daemon(*compose["command"], "--bind", "127.0.0.1", "--port", port := str(free_port()))
    wait_until(lambda: run("valkey-cli", "-p", port, "ping").stdout == "PONG\n")
