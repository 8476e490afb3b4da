"""The Helm chart's objects, and a stand-in for the kubelet that runs its pods."""

import json
import shutil
import subprocess
import sys

import yaml
from support import ROOT, program

CHART = ROOT / "deploy/helm"
_CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]))"


def helm(*words, values=None):
    command = program("helm"), *words, "--set=image.registry=example.net", "--values=-"
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


class Release:
    """What the chart renders for the release `beams`."""

    def __init__(self, *flags, values=None):
        done = helm("template", "beams", CHART, *flags, values=values)
        assert done.returncode == 0, done.stderr
        self.objects = list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))
        workloads = self.all("Deployment") | self.all("Job")
        pods = [workload["spec"]["template"] for workload in workloads.values()]
        self.pods = {pod["spec"]["hostname"].removeprefix("beams-"): pod for pod in pods}

    def all(self, kind):
        return {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}


def selects(selector, labelled):
    labels = labelled["metadata"]["labels"]
    needed = [each["key"] for each in selector.get("matchExpressions", ())]
    return selector["matchLabels"].items() <= labels.items() and all(k in labels for k in needed)


class Pod:
    """Runs a pod's command lines unchanged, on a host that has its name and its volumes in /srv.

    `secrets` gives the files of each Secret by its name, as `kubectl create secret` would.
    """

    def __init__(self, network, release, name, secrets, folder):
        self._network, self._spec = network, release.pods[name]["spec"]
        self._host, (self._container,) = self._spec["hostname"], self._spec["containers"]
        self.files, self._secrets = folder / name, secrets
        service = release.all("Service").get(self._host)
        if service:
            assert selects({"matchLabels": service["spec"]["selector"]}, release.pods[name])
            assert all(p["port"] == self._port(p["targetPort"]) for p in service["spec"]["ports"])
        volumes = {volume["name"]: volume for volume in self._spec["volumes"]}
        script = [f"mount --bind {self.files} /srv"]
        for mount in self._container["volumeMounts"]:
            if (path := mount["mountPath"]) != "/tmp":
                (place := self.files / path.removeprefix("/srv/")).mkdir(parents=True)
                self._fill(place, volumes[mount["name"]], release)
                script.append(f"mount --bind {'-r' * mount.get('readOnly', 0)} {path} {path}")
        network.run(self._host, "sh", "-ec", "\n".join([*script, "mount -o remount,bind,ro /srv"]))

    def initialize(self):
        for container in self._spec.get("initContainers", ()):
            assert container["volumeMounts"] == self._container["volumeMounts"]
            self.run(*_command(container))

    def start(self):
        self.initialize()
        self.service = self._network.start(self._host, *_command(self._container))
        return self

    def run(self, *command):
        return self._network.run(self._host, *command)

    def passes_its_probes(self):
        probes = [probe for key, probe in self._container.items() if key.endswith("Probe")]
        for command in set(map(self._probe_command, probes)):
            self.run(*command)
        return bool(probes)

    def _probe_command(self, probe):
        if get := probe.get("httpGet"):
            return program("curl"), "-f", f"{self._host}:{self._port(get['port'])}{get['path']}"
        if tcp := probe.get("tcpSocket"):
            return sys.executable, "-Sc", _CONNECT, self._host, str(self._port(tcp["port"]))
        return tuple(probe["exec"]["command"])

    def _port(self, name):
        return next(p["containerPort"] for p in self._container["ports"] if p["name"] == name)

    def _fill(self, place, volume, release):
        if config := volume.get("configMap"):
            for name, text in release.all("ConfigMap")[config["name"]]["data"].items():
                (place / name).write_text(text)
        elif secret := volume.get("secret"):
            files = self._secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in files]:
                (place / item["path"]).parent.mkdir(exist_ok=True)
                shutil.copy(files[item["key"]], place / item["path"]).chmod(secret["defaultMode"])
        else:
            claim = volume["persistentVolumeClaim"]["claimName"]
            assert claim in release.all("PersistentVolumeClaim")


def _command(container):
    variables = ["{name}={value}".format(**each) for each in container["env"]]
    return ["env", *variables, *container.get("command", ["fedbeam"]), *container.get("args", ())]
