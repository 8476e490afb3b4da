"""The compose stack with no container engine: each service's command, on a host of its name."""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlencode

import yaml
from services import PATIENCE_S, logged_rounds, until
from support import ROOT, program

GET = "import sys, urllib.request as r; [print(r.urlopen(u).read().decode()) for u in sys.argv[1:]]"


def prepared_services(network, deploy):
    """Return the services as Compose itself reads them."""
    subprocess.run([deploy / "compose/prepare"], env=network.env, check=True, capture_output=True)
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=deploy / "compose"))["services"]


def outside(service, words, scratch):
    """Turn a container's paths into those that are mounted on them."""
    mounts = {volume["target"]: scratch / volume["source"] for volume in service["volumes"]}
    pattern = f"^({'|'.join(map(re.escape, mounts))})(?=/|$)"
    return [re.sub(pattern, lambda match: str(mounts[match[1]]), word) for word in words]


def dashboard_queries(grafana):
    dashboard = json.loads((grafana / "dashboards/fedbeam.json").read_text())
    sources = yaml.safe_load((grafana / "provisioning/datasources/prometheus.yml").read_text())
    (source,), (variable,) = sources["datasources"], dashboard["templating"]["list"]
    assert {p["datasource"]["uid"] for p in (variable, *dashboard["panels"])} == {source["uid"]}
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries.append(re.fullmatch(r"label_values\((.*), instance\)", variable["query"])[1])
    return source["url"], [
        query.replace("$instance", "cloud:9100").replace("$__rate_interval", "20s")
        for query in queries
    ]


def test_the_stack_trains_and_every_dashboard_query_has_data(network, hold, tmp_path):
    leftovers = shutil.ignore_patterns("state", ".env")
    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=leftovers)
    services = prepared_services(network, deploy)
    network.add(*services)
    running = {}
    hold.after_round(30)  # Or the cloud would train on while Prometheus takes its time.
    for name, service in services.items():
        assert all(
            v["type"] == "volume" or (deploy / v["source"]).exists() for v in service["volumes"]
        )
        if name != "grafana":
            executable = "fedbeam" if "build" in service else program(name)
            command = outside(service, service["command"], tmp_path)
            running[name] = network.start(
                name, executable, *command, hold=hold if name == "cloud" else None
            )
    url, queries = dashboard_queries(deploy / "grafana")
    queries += ["count(up == 1) == 5", 'count({certificate="member"}) == 3']
    queries += ["sum(fedbeam_optimizer_runs) == 3", 'fedbeam_ues_connected{run="cloud"} == 6']

    def get(*urls):
        return network.run("grafana", sys.executable, "-S", "-c", GET, *urls)

    def all_have_data():
        replies = get(*(f"{url}/api/v1/query?{urlencode({'query': query})}" for query in queries))
        results = [json.loads(line)["data"]["result"] for line in replies.splitlines()]
        queries[:] = [query for query, result in zip(queries, results, strict=True) if not result]
        return not queries

    running["prometheus"].says("ready to receive web requests")
    running["cloud"].says("Round 1/")
    until(all_have_data, queries, every_s=1)

    checks = {name: s["healthcheck"]["test"] for name, s in services.items() if "healthcheck" in s}
    assert checks.keys() == {"cloud", "edge-0", "edge-1"}
    for name, (_, *command) in checks.items():
        assert "is serving" in network.run(name, *outside(services[name], command, tmp_path))
    page = get("http://cloud:9100/metrics").removesuffix("\n")
    network.run("grafana", program("promtool"), "check", "metrics", input=page)
    for service in running.values():
        service.process.terminate()
    for service in running.values():
        assert service.process.wait(PATIENCE_S) == 0, service.log
    assert logged_rounds(deploy / "compose/state/runs/stack")
