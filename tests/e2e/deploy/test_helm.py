"""The Helm chart, with no cluster: its objects, and their command lines as real processes."""

import re
import tomllib

import kubernetes_validate
import pytest
import yaml
from charts import CHART, Pod, Release, helm, selects
from services import PATIENCE_S, until
from support import ROOT, fedbeam, program

from fedbeam.run.folder import read_summary

TRIAL = f"--values={CHART / 'trial.yaml'}"
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
OFFICE = {"ipBlock": {"cidr": "192.0.2.0/24"}}
EVERYTHING = {
    "image": {"tag": "7", "pullSecrets": [{"name": "login"}]},
    "cloud": {
        "run": "first",
        "settings": {"rounds": 10**7, "rate": 1e-7, "target": 'gain="0.9"', "report": False},
        "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
        "storage": {"className": "fast"},
        "volumes": [{"name": "rows", "persistentVolumeClaim": {"claimName": "rows"}}],
        "volumeMounts": [{"name": "rows", "mountPath": "/rows"}],
    },
    "edges": {"7": {"server": "cloud.example.net:443", "nodeSelector": {"site": "north"}}},
    "defaults": {"all": {"tolerations": [{"operator": "Exists"}]}},
    "enrolment": {"ca": "ca.example.net:50052", "fingerprint": "0" * 64},
    "networkPolicy": {"clients": [OFFICE], "elsewhere": [OFFICE]},
    "monitoring": {"serviceMonitor": True, "labels": {"team": "a"}, "rules": ALERTS.read_text()},
}


@pytest.fixture(scope="module")
def full():
    return Release(TRIAL, values=EVERYTHING)


def test_the_chart_lints_and_has_the_projects_version():
    for flags, values in (([], {}), ([TRIAL], EVERYTHING)):
        done = helm("lint", "--strict", CHART, *flags, values=values)
        assert done.returncode == 0, done.stdout
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_every_object_fits_the_oldest_and_the_newest_kubernetes(full):
    oldest = re.search(
        r"\d+\.\d+", yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"]
    )
    newest = kubernetes_validate.utils.latest_version()
    for version, release in ((oldest[0], full), (newest, Release(TRIAL))):
        for each in release.objects:
            if not each["apiVersion"].startswith("monitoring.coreos.com"):
                kubernetes_validate.validate(each, version, strict=True)


def test_settings_arrive_as_they_were_given(full):
    text = full.all("ConfigMap")["beams-cloud"]["data"]["settings.toml"]

    assert tomllib.loads(text) == EVERYTHING["cloud"]["settings"] | {"admins": ["alice"]}
    assert "rounds = 10000000\n" in text


def test_a_pod_can_switch_off_what_its_defaults_switch_on():
    defaults = {"edge": {"optimizer": "absent", "settings": {"report": True, "ues": 3}}}
    own = {"optimizer": "", "settings": {"report": False}}

    release = Release(values={"defaults": defaults, "edges": {"north": own}})

    text = release.all("ConfigMap")["beams-north"]["data"]["settings.toml"]
    assert tomllib.loads(text) == {"report": False, "ues": 3}


def test_every_container_is_confined_and_limited(full):
    for name, pod in full.pods.items():
        spec = pod["spec"]
        assert spec["securityContext"]["runAsNonRoot"]
        assert not spec["automountServiceAccountToken"]
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"].keys() == {"cpu", "memory"}
            kind = "server" if name == "cloud" else "agent" if "ue" in name else "service"
            assert container["image"] == f"example.net/fedbeam-{kind}:7"


def allowed(release, direction):
    """Return each (pod, peer, port) that the policies allow. A peer of None means anyone."""
    found, (rules, peers) = set(), {"in": ("ingress", "from"), "out": ("egress", "to")}[direction]
    for policy in (each["spec"] for each in release.all("NetworkPolicy").values()):
        (name,) = (n for n, pod in release.pods.items() if selects(policy["podSelector"], pod))
        assert policy["policyTypes"] == ["Ingress", "Egress"]
        for rule in policy.get(rules, ()):
            for peer in rule.get(peers) or [{}]:
                selector = peer.get("podSelector")
                pods = [n for n, pod in release.pods.items() if selector and selects(selector, pod)]
                for other in pods or [next(iter(peer), None)]:
                    found |= {(name, other, port["port"]) for port in rule["ports"]}
    return found


def test_the_policies_allow_what_the_command_lines_dial_and_little_else(full):
    release = Release(TRIAL)
    dials = {
        (name, host, int(port))
        for name, pod in release.pods.items()
        for host, port in re.findall(
            r"beams-([\w-]+):(\d+)", str(pod["spec"]["containers"][0]["args"])
        )
    }
    monitored = {(name, "namespaceSelector", 9100) for name in ("cloud", "edge-0", "optimizer")}

    assert len(dials) == 5
    assert len(release.all("NetworkPolicy")) == len(release.pods)
    assert allowed(release, "out") == dials | {(name, None, 53) for name, _, _ in dials}
    assert allowed(release, "in") == {(to, name, port) for name, to, port in dials} | monitored
    assert {("7", "ipBlock", 443), ("ue0", "ipBlock", 50052)} < allowed(full, "out")
    open_to_office = {name for name, peer, _ in allowed(full, "in") if peer == "ipBlock"}
    assert open_to_office == {"cloud", "edge-0", "7"}


def test_the_service_monitor_gives_the_job_names_that_the_alerts_use(full):
    (monitor,), (rules,) = (full.all(k).values() for k in ("ServiceMonitor", "PrometheusRule"))
    jobs = {}
    for service in full.all("Service").values():
        if is_scraped := selects(monitor["spec"]["selector"], service):
            own = {"matchLabels": service["spec"]["selector"]}
            (name,) = (name for name, pod in full.pods.items() if selects(own, pod))
            jobs[name] = service["metadata"]["labels"][monitor["spec"]["jobLabel"]]
        (port,), (endpoint,) = service["spec"]["ports"], monitor["spec"]["endpoints"]
        assert (port["name"] == endpoint["port"]) == is_scraped

    assert jobs.pop("optimizer") == "fedbeam-optimizer"
    assert jobs == dict.fromkeys(["cloud", "edge-0", "7"], "fedbeam-server")
    assert rules["spec"] == yaml.safe_load(ALERTS.read_text())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"edges": {"north": {"sever": "cloud"}}}, "sever"),
        ({"edges": {"North": {}}}, "North"),
        ({"edges": {"n" * 50: {}}}, "at most 52"),
        ({"edges": {"cloud": {}}}, "Two pods are named cloud"),
        ({"trialAgents": {"ue0": {"server": "edge-9"}}}, "no such cloud or edge"),
        ({"cloud": {"enabled": False}, "edges": {"north": {}}}, "no such cloud"),
        ({"cloud": {"optimizer": "tuner"}}, "not among `optimizers`"),
        ({"cloud": {"settings": {"out": "/tmp"}}}, "The chart sets `out` itself"),
        ({"enrolment": {"ca": "ca.example.net:50052"}}, "Set enrolment.fingerprint"),
    ],
)
def test_wrong_values_are_named(values, message):
    done = helm("template", "beams", CHART, values=values)

    assert done.returncode == 1
    assert message in done.stderr


def test_a_job_trains_on_the_pods_and_a_changed_secret_needs_no_restart(network, tmp_path):
    values = yaml.safe_load((CHART / "trial.yaml").read_text())
    for pod in (values["cloud"], values["defaults"]["agent"]):
        pod["settings"]["plain_updates"] = True  # So that one agent will do.
    values["cloud"]["env"] = {"FEDBEAM_LOG_FORMAT": "json"}
    release = Release(values=values | {"trialAgents": {"ue0": {"array": 16}}})
    certs = tmp_path / "keys"
    for words in (
        "init",
        "server cloud --hosts beams-cloud",
        "edge edge-0 --hosts beams-edge-0",
        "ue ue0",
        "operator alice",
        "optimizer optimizer --clients cloud",
    ):
        fedbeam("certs", *words.split(), "--dir", certs)
    secrets = {f"beams-{n}": {f.name: f for f in (certs / n).rglob("*.*")} for n in release.pods}
    network.add("office", *secrets)
    pods = {name: Pod(network, release, name, secrets, tmp_path).start() for name in release.pods}
    cloud = "--server=beams-cloud:50051", f"--certs={certs / 'alice'}"

    for name in ("cloud", "edge-0", "optimizer"):
        pods[name].service.says("Listening")
        assert pods[name].passes_its_probes()
    assert pods["cloud"].service.log.startswith("{")
    pods["ue0"].service.says("waiting for one")
    network.run(
        "office", "fedbeam", "job", "submit", *cloud, "--ues=1", "--rounds=3", "--tuner=fedtune"
    )
    until(lambda: (pods["ue0"].files / "state/out/model.onnx").exists(), "the agent's model")
    page = pods["optimizer"].run(program("curl"), "-s", "beams-optimizer:9100/metrics")
    assert re.search(r"^fedbeam_rounds_total\S* 3", page, re.M)

    fedbeam("certs", "revoke", "ue0", "--dir", certs)
    (certs / "cloud/revoked.pem").replace(pods["cloud"].files / "keys/revoked.pem")
    assert pods.pop("ue0").service.process.wait(PATIENCE_S) == 2
    for pod in pods.values():
        pod.service.process.terminate()
        assert pod.service.process.wait(PATIENCE_S) == 0, pod.service.log


def test_pods_enrol_and_train_a_single_run(network, tmp_path):
    def certs(*words):
        return fedbeam("certs", *words, "--dir", tmp_path / "ca").stdout.strip()

    certs("init")
    certs("token", "cloud", "--role=server", "--hosts=beams-cloud", "--out", tmp_path)
    certs("token", "ue0", "--out", tmp_path)
    run = {"ues": 1, "rounds": 3, "plain_updates": True, "report": False}
    values = {
        "cloud": {"run": "first", "settings": run},
        "trialAgents": {"ue0": {"array": 16, "settings": {"plain_updates": True}}},
        "enrolment": {"ca": "ca:50052", "fingerprint": certs("fingerprint")},
    }
    release = Release(values=values)
    secrets = {f"beams-{name}": {"token": tmp_path / f"{name}.token"} for name in release.pods}
    network.add("ca", *secrets)
    serve = "fedbeam", "certs", "serve", "--listen=0.0.0.0:50052", "--dir", tmp_path / "ca"
    network.start("ca", *serve).says("Listening")

    cloud, agent = (Pod(network, release, n, secrets, tmp_path).start() for n in ("cloud", "ue0"))

    for pod in (agent, cloud):
        assert pod.service.process.wait(PATIENCE_S) == 0, pod.service.log
    assert read_summary(cloud.files / "state/runs/first")["rounds"] == 3
    assert (agent.files / "state/out/model.onnx").exists()
    cloud.initialize()  # A pod that restarts does this again, with its token spent.
