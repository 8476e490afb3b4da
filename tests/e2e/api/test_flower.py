"""A real Flower run, in a venv that holds Flower and fedbeam side by side."""

import os
from contextlib import ExitStack

import pytest
from services import Service, free_address
from support import ROOT, fedbeam_json, program

EXAMPLE = ROOT / "examples" / "flower"
OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "no_proxy": "*"}
NUM_UES, TARGET = 6, 0.68


def run_flower(optimizer, home, name, *flags):
    address, python = free_address(), [program("flower-python")]
    environment = os.environ | OFFLINE | {"PYTHONPATH": str(ROOT), "FLWR_HOME": str(home)}
    with ExitStack() as started:

        def start(script, *arguments):
            service = Service([EXAMPLE / script, *arguments], python, env=environment)
            started.callback(service.end)
            return service

        flags = "--listen", address, "--optimizer", optimizer.address, "--name", name, *flags
        server = start("server.py", *flags)
        server.says("gRPC server running")
        for number in range(NUM_UES):
            start("client.py", address, number)
        return server.result()


def test_flower_is_tuned_to_its_target_and_appears_in_the_metrics(optimizer, tmp_path):
    result = run_flower(optimizer, tmp_path, "tuned", "--prefer", "0.25,0.25,0.25,0.25")

    assert result["accuracy"] >= TARGET
    assert result["knobs"] != {"participants": NUM_UES, "local_steps": 25, "edge_rounds": 1}
    scraped = optimizer.scrape("tuned")
    assert scraped["fedbeam_rounds_total"] == result["rounds"]
    assert scraped["fedbeam_accuracy"] == result["accuracy"]
    for cost, total in result["costs"].items():
        assert scraped[f"fedbeam_{cost}_total"] == pytest.approx(total)
    (edge,) = fedbeam_json("analytics", "--optimizer", optimizer.address)["edges"]
    assert (edge["name"], edge["num_ues"]) == ("tuned", NUM_UES)
