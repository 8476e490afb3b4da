"""Converts tuning's types to and from protobuf. Reading a value out of bounds raises InputError."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from google.protobuf.message import Message

from fedbeam.tuning.analytics import EdgeAnalytics, Spread, UeTimes
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.pricing import Compression, PricePoint, Pricing
from fedbeam.tuning.tuners import Event
from fedbeam.wire.v1 import tuning_pb2 as pb

MAX_MESSAGE_BYTES = 64 << 10
MAX_EVENTS_PER_REQUEST = 64


def _set_fields(message: Message) -> dict[str, Any]:
    """Return the fields that were set, so that the rest take their dataclass's defaults."""
    return {field.name: value for field, value in message.ListFields()}


def hyperparameters_message(hyperparameters: Hyperparameters) -> pb.TunedKnobs:
    return pb.TunedKnobs(**asdict(hyperparameters))


def read_hyperparameters(message: pb.TunedKnobs) -> Hyperparameters:
    edge_rounds = message.edge_rounds if message.HasField("edge_rounds") else 1
    return Hyperparameters(
        message.participants,
        message.local_steps,
        edge_rounds,
        message.bits or None,
        message.keep or None,
    )


def setup_message(config: TunerConfig) -> pb.TunerSetup:
    fields = asdict(config)
    return pb.TunerSetup(outlook=fields.pop("convergence"), **fields)


def read_setup(message: pb.TunerSetup) -> TunerConfig:
    fields: dict[str, Any] = _set_fields(message) | {"start": message.start}
    for name, value in fields.items():
        if isinstance(value, pb.TunedKnobs):
            fields[name] = read_hyperparameters(value)
        elif isinstance(value, pb.RoundPricing):
            fields[name] = _read_pricing(value)
        elif name in ("preferences", "edge_signs"):
            fields[name] = tuple(value)
        elif name == "compressions":
            fields[name] = tuple(Compression(c.bits, c.keep, c.payload_bytes) for c in value)
    convergence = ConvergenceModel(**_set_fields(fields.pop("outlook", message.outlook)))
    return TunerConfig(convergence=convergence, **fields)


def _read_pricing(message: pb.RoundPricing) -> Pricing:
    points = tuple(PricePoint(p.participants, p.step_time, p.upload_s) for p in message.points)
    return Pricing(points, message.download_s, message.num_edges, message.backhaul_s)


def event_message(event: Event) -> pb.TunerEvent:
    fields = asdict(event)
    if report := fields["report"]:
        report["knobs"] = report.pop("hyperparameters")
    return pb.TunerEvent(**fields)


def read_event(message: pb.TunerEvent) -> Event:
    if not message.HasField("report"):
        return Event(None, message.restart)
    report = message.report
    fields = _set_fields(report)
    fields.pop("knobs", None)
    fields.setdefault("accuracy", None)
    fields.update(
        costs=Costs(**_set_fields(report.costs)), hyperparameters=read_hyperparameters(report.knobs)
    )
    if report.HasField("ue_times"):
        fields["ue_times"] = UeTimes(**_read_spreads(report.ue_times))
    return Event(RoundReport(**fields), message.restart)


def analytics_message(edges: Sequence[EdgeAnalytics], num_edges: int) -> pb.Analytics:
    return pb.Analytics(edges=[asdict(edge) for edge in edges], num_edges=num_edges)


def read_analytics(message: pb.EdgeAnalytics) -> EdgeAnalytics:
    values = {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}
    return EdgeAnalytics(**values | _read_spreads(message))


def _read_spreads(message: pb.UeTimes | pb.EdgeAnalytics) -> dict[str, Any]:
    given = _set_fields(message)
    return {
        name: Spread(**_set_fields(given[name])) if name in given else None
        for name in ("uplink_bps", "compute_s")
    }
