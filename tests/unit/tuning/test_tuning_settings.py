import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.errors import InputError
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.network import check_endpoint
from fedbeam.settings.tuning import CostSettings, RemoteTunerSettings, TuningSettings
from fedbeam.tuning.config import tuner_config
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import CostModel
from fedbeam.tuning.hyperparameters import Hyperparameters


def test_preferences_alone_pick_a_tuner_and_may_be_fractions():
    settings = TuningSettings.parse({"prefer": "1/3, 1/3, 1/3, 0"})
    assert (settings.active_tuner, settings.preferences) == ("priced", (1 / 3, 1 / 3, 1 / 3, 0))
    assert TuningSettings().active_tuner is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"prefer": "1,1,0,0"}, "--prefer: should sum to 1, not 2"),
        ({"prefer": "0.5,0.5"}, "four weights"),
        ({"prefer": "2,-1,0,0"}, "from 0 to 1"),
        ({"prefer": "1/0,0,0,0"}, "--prefer"),
        ({"prefer": "nan,0,0,0"}, "--prefer"),
        ({"tuner": "fedtun"}, "Did you mean 'fedtune'"),
        ({"tune_mode": "local"}, "needs --tuner or --prefer"),
        ({"fedtune_edge_signs": "1,0,1,1"}, "--fedtune-edge-signs"),
        ({"optimizer": "http://localhost:1"}, "--optimizer: should be tcp://"),
    ],
)
def test_bad_settings_are_explained(values, message):
    with pytest.raises(InputError, match=message):
        RunSettings.parse(values)


@pytest.mark.parametrize(
    ("mode", "flat", "cloud", "edge"),
    [("global", 2, 3, 0), ("hybrid", 2, 2, 0), ("local", 2, 0, 2)],
)
def test_the_mode_says_how_many_hyperparameters_each_server_tunes(mode, flat, cloud, edge):
    def num_tuned(**tier):
        config = tuner_config(
            TuningSettings(tuner="fedtune", tune_mode=mode),
            CostModel(CostSettings(), 0, 10),
            start=Hyperparameters(4, 2, 2),
            num_ues=8,
            batch_size=10,
            payload_bytes=40,
            edge_payload_bytes=40,
            convergence=ConvergenceModel(),
            **tier,
        )
        return 2 + config.tunes_edge_rounds if config.tuner else 0

    assert num_tuned(num_edges=0) == flat
    assert num_tuned(num_edges=2) == cloud
    assert num_tuned(num_edges=0, is_edge=True) == edge


def test_endpoints_are_written_in_full():
    assert check_endpoint("localhost:5555") == "tcp://localhost:5555"
    assert check_endpoint("tcp://*:*") == "tcp://0.0.0.0:0"


@given(st.sampled_from(["", "tcp://", "ipc://"]), st.text("ab1.:*[]/ \0", max_size=10))
def test_any_endpoint_is_refused_or_reads_back_as_itself(scheme, rest):
    with contextlib.suppress(InputError):
        endpoint = RemoteTunerSettings.parse({"optimizer": scheme + rest}).optimizer
        assert endpoint.startswith(("tcp://", "ipc://"))
        assert check_endpoint(endpoint) == endpoint
