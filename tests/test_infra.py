import json
import os
import re
import runpy
import secrets
import subprocess
import sys

import pytest
import yaml
from harness import PROJECT, add_settings, eventually, free_ports, program, server, soyops

from soyops import InputError, Workspace
from soyops.pipelines.local import LocalRunner
from soyops.workspace.context import Context

INFRA = PROJECT / "infra"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)


@pytest.fixture
def kubectl(tmp_path):
    """Against a real API server, with no nodes."""
    client, peer, secure = free_ports(3)
    store, peers, token = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", secrets.token_hex(16)
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", key := tmp_path / "key")
    etcd = {"data-dir": tmp_path / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    api = {"etcd-servers": store, "secure-port": secure, "cert-dir": tmp_path, "token-auth-file": tmp_path / "tokens"}
    api |= {"bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "endpoint-reconciler-type": "none"}
    api |= {"service-account-key-file": key, "service-account-signing-key-file": key, "authorization-mode": "RBAC"}
    api |= {"service-account-issuer": "test", "service-cluster-ip-range": "10.0.0.0/24"}

    def start(name, options):
        return server(
            [program(name), *(f"--{option}={value}" for option, value in options.items())], tmp_path / f"{name}.log"
        )

    def call(*arguments, text=None):
        access = [
            f"--server=https://127.0.0.1:{secure}",
            f"--token={token}",
            f"--certificate-authority={tmp_path}/apiserver.crt",
        ]
        return run(program("kubectl"), *access, *arguments, input=text, env={"HOME": str(tmp_path)})

    with start("etcd", etcd), start("kube-apiserver", api) as process:
        eventually(lambda: process.alive() and call("get", "--raw=/readyz").returncode == 0)
        yield call


def test_kubernetes_takes_the_manifests_and_grants_only_what_is_needed(kubectl):
    manifests = run(program("kustomize"), "build", INFRA / "kubernetes").stdout
    apply = ("apply", "--validate=strict", "--warnings-as-errors", "--filename=-")
    applied = kubectl(*apply, text=manifests)
    assert (applied.returncode, applied.stderr) == (0, "")
    for kind in ("deployment", "horizontalpodautoscaler", "poddisruptionbudget", "networkpolicy"):
        assert kind in applied.stdout
    assert "unknown field" in kubectl(*apply, text=manifests.replace("startupProbe", "startProbe")).stderr
    assert "restricted" in kubectl(*apply, text=manifests.replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr

    def may(account, *action):
        return kubectl(
            "auth", "can-i", *action, "-n", "soyops", f"--as=system:serviceaccount:soyops:{account}"
        ).stdout.strip()

    assert may("soyops-pipeline", "get", "configmaps/kfp-launcher") == "yes"
    refused = [
        ("soyops-pipeline", "get", "secrets/soyops"),
        ("soyops-pipeline", "create", "pods"),
        ("soyops-service", "get", "pods"),
    ]
    assert [may(*question) for question in refused] == ["no"] * 3


def test_a_pods_threads_follow_its_cpu_limit_and_not_its_node():
    deployment, _ = yaml.safe_load_all((INFRA / "kubernetes/service.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (variable,) = (one["name"] for one in container["env"] if "limits.cpu" in str(one))
    code = "from soyops.core.threads import THREADS; print(THREADS)"
    found = [run(sys.executable, "-c", code, env=os.environ | {variable: limit}).stdout for limit in ("1", "4")]
    assert list(map(int, found)) == [2, 5]


def test_compose_needs_every_password_and_publishes_on_loopback(tmp_path):
    command = [
        program("docker-compose"),
        "--file",
        INFRA / "compose.yaml",
        "--env-file",
        os.devnull,
        "config",
        "--format=json",
    ]
    needed = {name: f"secret-{name}" for name in re.findall(r"\$\{(\w+):\?", (INFRA / "compose.yaml").read_text())}
    assert set(needed) <= set(re.findall(r"\w+", (PROJECT / "docs/cluster.md").read_text()))
    for name in needed:
        assert name in run(*command, env={key: value for key, value in needed.items() if key != name}).stderr
    services = json.loads(run(*command, env=needed).stdout)["services"]
    assert set(services) == {"postgres", "s3", "mlflow", "soyops", "prometheus", "grafana"}
    stages = dict(re.findall(r"FROM base AS (\w+)\n(.*?)\nCMD", (INFRA / "Dockerfile").read_text(), re.S))
    assert {name for name, lines in stages.items() if "\nUSER 10001" in lines} == {"mlflow", "serving", "training"}
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            assert value.startswith("secret-") or not re.search("PASSWORD|KEY", name)
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        assert all(os.path.exists(one["source"]) for one in service.get("volumes", []) if one["type"] == "bind")  # noqa: PTH110
        assert "build" not in service or service["build"]["target"] in stages


def test_all_four_pipelines_compile_with_what_their_tasks_need(tmp_path):
    root = Context.create(tmp_path / "pods").root
    add_settings(root, "cluster: {image: 'team/soyops:7', gpus: 4, secret: lab}\nservices: {storage: 's3://lab/pods'}")
    files = soyops(root, "pipelines", "compile", "--out", "out", "--json").json["files"]
    assert files == [f"out/{name}.yaml" for name in ("training", "ablation", "evolution", "prediction")]
    gpus = {}
    for file in files:
        spec, platform = yaml.safe_load_all((root / file).read_text())
        for name, executor in spec["deploymentSpec"]["executors"].items():
            pod, container = (
                platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][name],
                executor["container"],
            )
            assert (container["image"], pod["secretAsEnv"][0]["secretName"]) == ("team/soyops:7", "lab")
            assert {"name": "SOYOPS_STORAGE", "value": "s3://lab/pods"} in container["env"]
            assert {"resourceCpuRequest", "resourceMemoryLimit"} <= set(container["resources"])
            if accelerator := container["resources"].get("accelerator"):
                gpus[name] = accelerator["resourceCount"]
                assert [(one["mountPath"], one["medium"]) for one in pod["emptyDirMounts"]] == [("/dev/shm", "Memory")]
        if "training" in file:
            tasks = spec["root"]["dag"]["tasks"]
            for retries in (task["retryPolicy"] for task in tasks.values()):
                assert (retries["maxRetryCount"], retries["policy"]) == (2, "POLICY_ALWAYS")
                assert int(retries["backoffMaxDuration"].removesuffix("s")) > 30 * 24 * 3600
            assert {name for name in tasks if not tasks[name]["cachingOptions"]} == {
                "fingerprint-code",
                "gate-model",
                "register-model",
            }
            assert all(f"system.{kind}" in json.dumps(spec["components"]) for kind in ("Metrics", "HTML"))
    assert gpus == {"exec-train-model": "4", "exec-run-trial": "1"}


def test_tasks_get_their_nodes_pull_secrets_and_the_disk_that_the_data_needs(tmp_path):
    def pods(gigabytes, **cluster):
        pin = {"outs": [{"md5": f"{'0' * 32}.dir", "size": gigabytes * 2**30, "path": "data"}]}
        (root / "data.dvc").write_text(yaml.safe_dump(pin))
        (root / "soyops.yaml").write_text(yaml.safe_dump({"cluster": cluster}))
        _, platform = yaml.safe_load_all(Workspace(root).compile_pipelines(root / "out").files[0].read_text())
        return platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]

    def disks(pods):
        claims = {name: pod.get("genericEphemeralVolume", ()) for name, pod in pods.items()}
        return {name: (one["size"], one.get("storageClassName")) for name in claims for one in claims[name]}

    root, spot = Context.create(tmp_path / "pods").root, {"key": "spot", "operator": "Equal", "value": "true"}
    nodes = {
        "nodes": {"selector": {"pool": "cpu"}},
        "training_nodes": {"selector": {"a.b/c": "d"}, "tolerations": [spot]},
    }
    placed = pods(40, gpus=1, pull_secrets=["registry"], storage_class="fast", **nodes)
    assert {one["secretName"] for pod in placed.values() for one in pod["imagePullSecret"]} == {"registry"}
    readers = {f"exec-{step}-model" for step in ("train", "export", "quantise", "evaluate", "gate", "register")}
    assert disks(placed) == dict.fromkeys(readers, ("54Gi", "fast"))
    training, gpu = (
        placed.pop("exec-train-model"),
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    )
    assert (training["nodeSelector"]["labels"], training["tolerations"]) == ({"a.b/c": "d"}, [spot, gpu])
    assert all(
        (pod["nodeSelector"]["labels"], pod.get("tolerations")) == ({"pool": "cpu"}, None) for pod in placed.values()
    )
    assert disks(pods(1)) == disks(pods(40, disk_gigabytes=0)) == {}
    with pytest.raises(InputError, match="give a key"):
        pods(1, nodes={"tolerations": [{"value": "true"}]})


def test_the_example_uses_our_components_in_its_own_pipeline(workspace, tray_dataset):
    pipeline = runpy.run_path(str(PROJECT / "examples/box_census.py"))["box_census"]
    with LocalRunner(Context.open(workspace)) as runner:
        outputs = runner.run(pipeline, {"data_pin": (workspace / "data.dvc").read_text()}, lambda event: None)
    assert outputs == {"Output": tray_dataset.box_counts().sum()}
