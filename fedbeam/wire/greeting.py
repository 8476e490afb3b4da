"""What a member first says of itself and its data, and the checks on that."""

from typing import cast, get_args

from fedbeam.data.dataset import DataShape, Kind
from fedbeam.errors import InputError
from fedbeam.pki.credentials import Identity
from fedbeam.settings.commands import NAME_PATTERN
from fedbeam.settings.data import ArraySettings
from fedbeam.wire.v1 import federation_pb2 as pb

PROTOCOL_VERSION = 1
_MAX_NAME_CHARS = 200


def hello_message(
    name: str, shape: DataShape, is_edge: bool, bundle_sha256: bytes
) -> pb.JoinRequest:
    hello = pb.Hello(
        protocol_version=PROTOCOL_VERSION,
        name=name,
        is_edge=is_edge,
        shape=shape_message(shape),
        bundle_sha256=bundle_sha256,
    )
    return pb.JoinRequest(hello=hello)


def shape_message(shape: DataShape) -> pb.Shape:
    return pb.Shape(
        kind=shape.kind,
        row_shape=shape.row_shape,
        conventions=shape.conventions.stated(),
        has_direction=shape.has_direction,
        beam_names=shape.beam_names,
    )


def read_shape(shape: pb.Shape) -> DataShape:
    if (
        shape.kind not in get_args(Kind)
        or not 1 <= len(shape.row_shape) <= 3
        or 0 in shape.row_shape
    ):
        raise InputError("It announces data of an unknown kind or shape.")
    names = tuple(shape.beam_names)
    are_plain = all(name.isprintable() and len(name) <= _MAX_NAME_CHARS for name in names)
    if names and not (are_plain and len(names) == len(set(names)) == shape.row_shape[-1]):
        raise InputError("It announces names that are not one plain name for each beam.")
    return DataShape(
        kind=cast(Kind, shape.kind),
        row_shape=tuple(shape.row_shape),
        conventions=ArraySettings.parse(dict(shape.conventions)),
        has_direction=shape.has_direction,
        beam_names=names or None,
    )


def check_greeting(greeting: pb.Hello | pb.Presence, identity: Identity | None) -> None:
    """Refuse another protocol, and a name or role that is not the certificate's."""
    if greeting.protocol_version != PROTOCOL_VERSION:
        raise InputError(
            f"It speaks protocol {greeting.protocol_version}, and the server {PROTOCOL_VERSION}."
        )
    if not NAME_PATTERN.match(greeting.name):
        raise InputError(f"{greeting.name!r:.80} is not a valid name.")
    claimed = Identity(greeting.name, "edge" if greeting.is_edge else "ue")
    if identity and identity != claimed:
        raise InputError(
            f"The certificate is that of {identity.role} '{identity.name}', "
            f"not of {claimed.role} '{claimed.name}'."
        )
