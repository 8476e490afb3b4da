"""An operator's calls to the fleet service, which every server has."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict

from fedbeam.jobs.operator import TIMEOUT_S, Operator
from fedbeam.wire.v1 import fleet_pb2 as pb
from fedbeam.wire.v1.fleet_pb2_grpc import FleetServiceStub


class FleetOperator(Operator):
    """A client of FleetService, which raises this library's errors in place of gRPC's."""

    lacking = "shows no fleet. It is of an earlier release, or belongs to `fedbeam train`"

    def status(self) -> dict[str, Any]:
        """Return the `Status` of `fleet.proto`, as `--json` prints it."""
        with self.channel() as channel:
            status = FleetServiceStub(channel).GetStatus(pb.GetStatusRequest(), TIMEOUT_S).status
        return as_json(status)

    def set_excluded(self, names: Sequence[str], is_excluded: bool) -> list[str]:
        """Exclude or readmit some UEs, and return all that are excluded now."""
        request = pb.SetExcludedRequest(names=names, is_excluded=is_excluded)
        with self.channel() as channel:
            return list(FleetServiceStub(channel).SetExcluded(request, TIMEOUT_S).excluded)


def as_json(status: pb.Status) -> dict[str, Any]:
    return MessageToDict(
        status, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
