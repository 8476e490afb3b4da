"""Answers each request to an optimizer. A malformed one gets an error as its reply."""

import logging
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from prometheus_client import CollectorRegistry, Counter, Gauge

from edge_optimizer.runs import RefusalError, Runs
from fedbeam.errors import InputError
from fedbeam.wire.tuning_messages import MAX_MESSAGE_BYTES
from fedbeam.wire.v1 import tuning_pb2 as pb

logger = logging.getLogger(__name__)

_MAX_RUN_ID_LENGTH = 64
_Error = pb.OptimizerError


class RequestHandler:
    """Decodes a request, hands it to the runs, and encodes the reply."""

    def __init__(self, runs: Runs, registry: CollectorRegistry) -> None:
        self._runs = runs
        Gauge("fedbeam_optimizer_runs", "Runs open now.", registry=registry).set_function(
            runs.num_open
        )
        refusals = Counter(
            "fedbeam_optimizer_refusals", "Requests that got an error.", ["code"], registry=registry
        )
        self._refusals = {
            code: refusals.labels(name.removeprefix("CODE_").lower())
            for name, code in _Error.Code.items()
        }

    def answer(self, frames: Sequence[bytes | memoryview], client_key: str, now: float) -> bytes:
        reply = pb.OptimizerReply()
        try:
            request = _parse(frames)
            reply.request_id = request.request_id
            if request.HasField("ping"):
                reply.pong.SetInParent()
            elif request.HasField("analytics"):
                reply.analytics.CopyFrom(self._runs.analytics(request.analytics.first_edge, now))
            else:
                reply.advice.CopyFrom(self._act(request, client_key, now))
        except RefusalError as error:
            self._refuse(reply, error.code, str(error))
        except InputError as error:
            self._refuse(reply, _Error.CODE_INVALID, str(error))
        except Exception:
            # A defect that one run brings out must not end the others.
            logger.exception("A request failed.")
            self._refuse(reply, _Error.CODE_UNSPECIFIED, "the optimizer failed: see its log")
        return reply.SerializeToString()

    def _act(self, request: pb.OptimizerRequest, client_key: str, now: float) -> pb.Advice:
        action = request.WhichOneof("action")
        if action is None:
            raise RefusalError(_Error.CODE_MALFORMED, "the request has no action")
        if not 1 <= len(request.run_id) <= _MAX_RUN_ID_LENGTH:
            raise InputError(f"run_id must be 1 to {_MAX_RUN_ID_LENGTH} characters")
        key = (client_key, request.run_id)
        if action == "open":
            return self._runs.open(key, request.open, now)
        if action == "report":
            return self._runs.report(key, request.report, now)
        return self._runs.close(key, now)

    def _refuse(self, reply: pb.OptimizerReply, code: "_Error.Code", message: str) -> None:
        self._refusals[code].inc()
        reply.error.CopyFrom(_Error(code=code, message=message))


def _parse(frames: Sequence[bytes | memoryview]) -> pb.OptimizerRequest:
    if len(frames) != 1:
        raise RefusalError(_Error.CODE_MALFORMED, "a request is one frame")
    if len(frames[0]) > MAX_MESSAGE_BYTES:
        raise RefusalError(_Error.CODE_TOO_LARGE, f"a request is at most {MAX_MESSAGE_BYTES} bytes")
    try:
        return pb.OptimizerRequest.FromString(bytes(frames[0]))
    except DecodeError:
        raise RefusalError(_Error.CODE_MALFORMED, "this is no OptimizerRequest") from None
