"""Asks an optimizer what it knows of each edge's UEs."""

import contextlib
import os
from pathlib import Path

from fedbeam.errors import FedbeamError
from fedbeam.tuning.analytics import EdgeAnalytics
from fedbeam.wire.optimizer_link import OptimizerLink
from fedbeam.wire.tuning_messages import read_analytics
from fedbeam.wire.v1 import tuning_pb2 as pb


def ask_analytics(
    optimizer: str, certs: str | os.PathLike[str] | None = None, timeout_s: float = 5.0
) -> list[EdgeAnalytics]:
    """Return an entry for each server that reports its UEs to the optimizer, by name."""
    edges: list[EdgeAnalytics] = []
    link = OptimizerLink(optimizer, Path(certs) if certs else None, timeout_s)
    with contextlib.closing(link):
        while True:
            request = pb.OptimizerRequest(analytics=pb.AskAnalytics(first_edge=len(edges)))
            reply = link.ask(request, timeout_s)
            if reply is None:
                raise FedbeamError(
                    f"The optimizer at {optimizer} does not answer: it is down, or its CURVE keys "
                    "differ."
                )
            if reply.HasField("error"):
                raise FedbeamError(f"The optimizer refused: {reply.error.message!r:.300}")
            edges += map(read_analytics, reply.analytics.edges)
            if len(edges) >= reply.analytics.num_edges or not reply.analytics.edges:
                return edges
