"""Who may join a server, and what each is sent, on a fake clock."""

import json
from dataclasses import replace

import numpy as np
import pytest
from toy_federation import (
    BUNDLE,
    Clock,
    Network,
    ToyUe,
    toy_edge,
    toy_root,
    toy_rounds,
    toy_settings,
    toy_ues,
)
from version1 import frozen_json

from fedbeam.data.dataset import Dataset
from fedbeam.federation.client import UeClient
from fedbeam.federation.server import Server
from fedbeam.run.planning import resolve
from fedbeam.settings.commands import SharedSettings
from fedbeam.wire.v1 import federation_pb2 as pb


def without(*capabilities):
    """Return an edit of a hello that takes these capabilities away; with none given, all."""

    def edit(hello):
        message = pb.JoinRequest.FromString(hello)
        kept = set(message.hello.capabilities) - set(capabilities) if capabilities else ()
        message.hello.capabilities[:] = kept
        return message.SerializeToString()

    return edit


def settings_sent(network, name):
    return json.loads(network.sent[name][0].setup.settings_json)


def stray(number):
    ue = ToyUe(number)
    ue.shape = replace(ue.shape, kind="power", row_shape=(64,))
    return ue


def test_the_protocols_defaults_never_change():
    defaults = SharedSettings.parse({}).model_dump(mode="json")

    assert defaults.items() >= frozen_json("../protocol_defaults.json").items()


def test_a_ue_is_sent_only_what_differs_from_the_defaults():
    next(toy_rounds(root := toy_root(toy_ues(1), bits=4, downlink_bits=4, seed=7)))

    assert settings_sent(root.network, "ue0") == {"seed": 7, "local_rate": 0.05}


def test_a_ue_that_lists_no_capabilities_is_sent_the_basic_settings_and_no_others():
    root = toy_root([], ues=1, strategy="fedadam")
    root.network.join(ToyUe(0), edit_hello=without())

    next(toy_rounds(root))

    assert len(sent := settings_sent(root.network, "ue0")) == 15
    assert (sent["batch_size"], sent["keep"]) == (16, 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without("transform:proximal"), "uses the transform 'proximal', which ue1 does not have"),
        (without("transforms"), "sets 'transforms', which ue1 does not know"),
    ],
)
def test_a_ue_is_refused_by_name_for_what_the_run_needs_and_it_lacks(edit, message):
    root = toy_root(toy_ues(1), strategy="fedprox")
    root.network.join(ToyUe(1), edit_hello=edit)

    next(toy_rounds(root))

    assert message in root.network.errors["ue1"]


def test_an_edge_takes_its_parents_rules_for_rounds_unless_it_has_its_own():
    rules = {"quorum": 0.9, "schedule": "turns", "spares": 1, "min_deadline_s": 7}
    rules |= {"max_norm_ratio": 3, "max_rows_ratio": 4, "asynchronous": True, "max_staleness": 9}
    clock, ues = Clock(), toy_ues(2)
    edges = [toy_edge("plain", ues[:1], clock), toy_edge("own", ues[1:], clock, quorum=0.6, seed=5)]
    settings = toy_settings(ues=2, edges=2, patience_s=60, **rules)

    next(toy_rounds(Server("root", settings, Network(edges, clock), clock=clock)))

    plain, own = (edge._server.settings for edge in edges)
    assert plain.model_dump(include=set(rules)) == rules
    assert own.model_dump(include=set(rules)) == rules | {"quorum": 0.6}
    assert (plain.patience_s, own.seed) == (None, 0)


def test_the_data_of_most_ues_decides_and_not_that_of_the_first(caplog):
    root = toy_root([stray(9)], ues=3)
    for number in range(3):
        root.network.join(ToyUe(number), after_s=10 * (1 + number))

    shape = root.wait_for_data(2)
    next(toy_rounds(root))

    assert shape.kind == "image"
    assert "powers of 64 beams at ue9; images of 2x1x10 at ue0" in caplog.text
    assert "ue9 holds powers of 64 beams, but this run needs images" in root.network.errors["ue9"]


def test_an_edge_that_a_stray_ue_reached_first_refuses_it_and_serves_the_others():
    clock = Clock()
    edge = toy_edge("edge", [stray(9)], clock)
    edge.network.join(ToyUe(0), after_s=5)

    next(toy_rounds(Server("root", toy_settings(ues=1), Network([edge], clock), clock=clock)))

    assert "ue9 holds powers of 64 beams" in edge.network.errors["ue9"]


@pytest.mark.parametrize(("delay_s", "is_kept"), [(4.5, True), (None, False)])
def test_a_name_stays_with_its_holder_only_if_that_answers_a_ping(delay_s, is_kept):
    holder, other, twin = *toy_ues(2), ToyUe(0)
    root = toy_root([holder, other])
    root.start(BUNDLE, root.settings)
    root.wait_for_clients(2, 0)
    holder.delay_s, first_link = delay_s, root.clients.connected["ue0"].link

    root.network.join(twin)
    while root.clock() < 6:
        root.clients.poll(0.25)

    assert (root.clients.connected["ue0"].link == first_link) == is_kept
    assert ("Another agent is connected" in root.network.errors.get("ue0", "")) == is_kept


def test_a_resumed_server_makes_do_with_a_quorum_after_a_while():
    root = toy_root(toy_ues(2), ues=4)
    root.start(BUNDLE, root.settings)

    root.wait_for_clients(4, 0, or_at_least=2)

    assert root.clock() == pytest.approx(15, abs=0.3)


@pytest.mark.parametrize(("step", "unit"), [(1e-5, "degrees"), (1, "metres")])
def test_a_server_takes_the_unit_of_positions_from_most_of_its_ues(step, unit):
    def ue(name, step):
        columns = {"split": np.zeros(9, int), "position": 48 + step * np.arange(18.0).reshape(9, 2)}
        return UeClient(name, Dataset(kind="power", values=np.eye(9), source="", columns=columns))

    root = toy_root([ue("a", 1 + 1e-5 - step), ue("b", step), ue("c", step)], use="position")

    assert resolve(root.settings, root.wait_for_data(3)).position_unit == unit
