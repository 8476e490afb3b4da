"""What the optimizer answers, without a socket."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_optimizer.requests import RequestHandler
from edge_optimizer.runs import Runs
from fedbeam.metrics.exporter import Exporter
from fedbeam.wire.v1 import tuning_pb2 as pb

Error = pb.OptimizerError
HYPERPARAMETERS = {"participants": 8, "local_steps": 4}


class Service:
    def __init__(self, max_runs=10):
        self.exporter = Exporter()
        self.runs = Runs(self.exporter, max_runs, idle_expiry_s=60)
        self.handler = RequestHandler(self.runs, self.exporter.registry)

    def send(self, frame, client="", now=0):
        return pb.OptimizerReply.FromString(self.handler.answer([frame], client, now))

    def ask(self, request, run_id="a", **options):
        return self.send(
            pb.OptimizerRequest(run_id=run_id, **request).SerializeToString(), **options
        )

    def rounds(self, run="run"):
        return self.exporter.registry.get_sample_value("fedbeam_rounds_total", {"run": run})


def opening(name="run", tuner_state="", **setup):
    setup = {"start": HYPERPARAMETERS, "tuner": "fedtune"} | setup
    return {"open": {"name": name, "setup": setup, "tuner_state": tuner_state}}


def reporting(first_event=0, count=1, **report):
    events = [{"report": {"accuracy": 0.5, "knobs": HYPERPARAMETERS} | report}] * count
    return {"report": {"first_event": first_event, "events": events}}


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({}, Error.CODE_MALFORMED, "no action"),
        (opening(preferences=[0.5, 0.5, 0.5, 0]), Error.CODE_INVALID, "sum to 1"),
        (opening(preferences=[math.nan, 0, 0, 1]), Error.CODE_INVALID, "preferences"),
        (opening(tuner="best"), Error.CODE_INVALID, "fedtune or priced"),
        (opening(outlook={"difficulty": 0}), Error.CODE_INVALID, "difficulty"),
        (opening(outlook={"max_rounds": 0}), Error.CODE_INVALID, "max_rounds"),
        (opening(start=None), Error.CODE_INVALID, "participants"),
        (opening(highest={"participants": 2, "local_steps": 9}), Error.CODE_INVALID, "start"),
        (opening(pricing={}), Error.CODE_INVALID, "points"),
        (opening(penalty=0.5), Error.CODE_INVALID, "penalty"),
        (opening(name="two\nlines"), Error.CODE_INVALID, "printable"),
        (opening(tuner_state='{"knobs": 3}'), Error.CODE_INVALID, "damaged"),
        (reporting(1, accuracy=math.nan), Error.CODE_INVALID, "accuracy"),
        (reporting(1, costs={"comp_load": -1}), Error.CODE_INVALID, "comp_load"),
        (reporting(5), Error.CODE_OUT_OF_ORDER, "first_event"),
        (reporting(1, count=65), Error.CODE_TOO_LARGE, "64 events"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(request_, code, words):
    service = Service()
    service.ask(opening())
    before = service.ask(reporting())
    error = service.ask(request_).error

    assert (error.code, words in error.message) == (code, True), error
    assert service.ask(reporting(1, count=0)) == before


def test_events_sent_again_count_once():
    service = Service()
    service.ask(opening())
    service.ask(reporting(0, count=3))
    assert service.ask(reporting(1, count=4)).advice.num_events == service.rounds() == 5


def test_runs_are_apart_by_id_and_by_client():
    service = Service()
    service.ask(opening(), client="one")
    assert service.ask(reporting(), run_id="b", client="one").error.code == Error.CODE_UNKNOWN_RUN
    assert service.ask({"close": {}}, client="two").error.code == Error.CODE_UNKNOWN_RUN

    service.ask(opening(), client="two")
    service.ask(reporting(), client="two")
    assert (service.rounds("run"), service.rounds("run#2")) == (0, 1)


def test_only_idle_runs_expire():
    service = Service()
    service.ask(opening("idle"), run_id="idle")
    service.ask(opening())
    service.ask(reporting(), now=50)
    service.runs.expire(now=100)

    assert (service.rounds("idle"), service.rounds()) == (None, 1)
    assert service.ask(reporting(), run_id="idle").error.code == Error.CODE_UNKNOWN_RUN


def test_a_closed_run_keeps_its_metrics_until_its_place_is_needed():
    service = Service(max_runs=1)
    service.ask(opening())
    assert service.ask(opening("next"), run_id="b").error.code == Error.CODE_TOO_MANY_RUNS
    service.ask({"close": {}})
    assert service.rounds() == 0
    assert service.ask(opening("next"), run_id="b").HasField("advice")
    assert service.rounds() is None


def is_advice_or_a_known_error(reply):
    return reply.WhichOneof("outcome") in ("advice", "pong") or reply.error.code > 0


@given(st.sampled_from([opening(tuner="priced", outlook={"target": 0.9}), reporting()]), st.data())
def test_a_damaged_request_gets_advice_or_a_known_error(request_, data):
    service = Service()
    service.ask(opening())
    frame = bytearray(pb.OptimizerRequest(run_id="a", **request_).SerializeToString())
    start = data.draw(st.integers(0, len(frame)))
    frame[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))

    assert is_advice_or_a_known_error(service.send(bytes(frame)))


@given(
    st.sampled_from(["fedtune", "priced"]),
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1e300), st.floats(0, 1e-300)), max_size=8),
)
def test_extreme_costs_get_advice_or_a_known_error(tuner, rounds):
    service = Service()
    reply = service.ask(opening(tuner=tuner))
    for number, (accuracy, huge, tiny) in enumerate(rounds):
        costs = {"comp_time": huge, "trans_time": tiny, "comp_load": tiny if number % 2 else huge}
        reply = service.ask(reporting(number, accuracy=accuracy, costs=costs))
        assert is_advice_or_a_known_error(reply)
    reopened = opening(tuner=tuner, tuner_state=reply.advice.tuner_state)
    assert service.ask(reopened).HasField("advice")
