"""How long a server whose run is finished hands out its model, and to whom."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest
from toy_federation import Network, toy_ues
from version1 import FROZEN

from bs_server.late_ues import hand_out, hand_out_run
from fedbeam.federation.client import ClientSession
from fedbeam.run.folder import read_summary
from fedbeam.settings.commands import RunSettings
from fedbeam.wire.limits import REJOIN_S
from fedbeam.wire.serialization import shape_message
from fedbeam.wire.v1 import federation_pb2 as pb


@pytest.fixture
def serve(monkeypatch):
    """Return who has got the model, of UEs that dial after so many seconds, and the time taken."""
    monkeypatch.setattr(
        "toy_federation.ClientSession", lambda ue: ClientSession(ue, "", lambda _: ())
    )

    def run(after_s, missing, patience_s=None):
        ues, network = toy_ues(len(after_s) + 1), Network()
        model = pb.TrainedModel(shape=shape_message(ues[0].shape))
        ues[-1].shape = replace(ues[0].shape, row_shape=(3,))
        for ue, delay_s in zip(ues, [*after_s, 0], strict=True):
            network.join(ue, delay_s)
        served = hand_out(network, model, missing, patience_s, network.clock)
        assert "holds images of 3" in network.errors[ues[-1].name]
        return sorted(served), pytest.approx(network.clock(), abs=1)

    return run


def test_with_nobody_missing_it_waits_only_for_agents_that_are_dialling(serve):
    assert serve([5, 40], missing=[]) == (["ue0"], REJOIN_S)


def test_it_waits_for_a_missing_ue_but_not_for_ever(serve):
    assert serve([5, 40], missing=["ue1"]) == (["ue0", "ue1"], 40)
    assert serve([5, 400], missing=["ue1"]) == (["ue0"], 60)
    assert serve([5, 400], missing=["ue1"], patience_s=1000) == (["ue0", "ue1"], 400)


def test_ues_get_the_model_even_if_the_checkpoints_that_sites_need_are_damaged(tmp_path):
    run = shutil.copytree(FROZEN / "runs/channels", tmp_path / "run")
    for file in run.glob("checkpoints/*"):
        file.write_text("damaged")

    with mock.patch("bs_server.late_ues.hand_out") as handing:
        hand_out_run(Network(), run, read_summary(run), RunSettings.parse({}))

    assert handing.call_args.args[1].onnx == (run / "model.onnx").read_bytes()
