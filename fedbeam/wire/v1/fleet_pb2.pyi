from fedbeam.wire.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(_message.Message):
    __slots__ = ("troubles", "servers", "members", "curve", "jobs", "is_limited")
    TROUBLES_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    IS_LIMITED_FIELD_NUMBER: _ClassVar[int]
    troubles: _containers.RepeatedCompositeFieldContainer[Trouble]
    servers: _containers.RepeatedCompositeFieldContainer[ServerStatus]
    members: _containers.RepeatedCompositeFieldContainer[Member]
    curve: _containers.RepeatedCompositeFieldContainer[CurvePoint]
    jobs: _containers.RepeatedCompositeFieldContainer[_jobs_pb2.Job]
    is_limited: bool
    def __init__(self, troubles: _Optional[_Iterable[_Union[Trouble, _Mapping]]] = ..., servers: _Optional[_Iterable[_Union[ServerStatus, _Mapping]]] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., curve: _Optional[_Iterable[_Union[CurvePoint, _Mapping]]] = ..., jobs: _Optional[_Iterable[_Union[_jobs_pb2.Job, _Mapping]]] = ..., is_limited: bool = ...) -> None: ...

class Trouble(_message.Message):
    __slots__ = ("kind", "names", "server", "text", "advice")
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    names: _containers.RepeatedScalarFieldContainer[str]
    server: str
    text: str
    advice: str
    def __init__(self, kind: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., server: _Optional[str] = ..., text: _Optional[str] = ..., advice: _Optional[str] = ...) -> None: ...

class ServerStatus(_message.Message):
    __slots__ = ("name", "parent", "activity", "round", "rounds", "metric", "disk_free_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    parent: str
    activity: str
    round: int
    rounds: int
    metric: str
    disk_free_bytes: float
    def __init__(self, name: _Optional[str] = ..., parent: _Optional[str] = ..., activity: _Optional[str] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., metric: _Optional[str] = ..., disk_free_bytes: _Optional[float] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("name", "server", "is_edge", "connected", "state", "team", "model", "num_late", "num_refused", "num_bounded")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    IS_EDGE_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NUM_LATE_FIELD_NUMBER: _ClassVar[int]
    NUM_REFUSED_FIELD_NUMBER: _ClassVar[int]
    NUM_BOUNDED_FIELD_NUMBER: _ClassVar[int]
    name: str
    server: str
    is_edge: bool
    connected: bool
    state: str
    team: str
    model: str
    num_late: int
    num_refused: int
    num_bounded: int
    def __init__(self, name: _Optional[str] = ..., server: _Optional[str] = ..., is_edge: bool = ..., connected: bool = ..., state: _Optional[str] = ..., team: _Optional[str] = ..., model: _Optional[str] = ..., num_late: _Optional[int] = ..., num_refused: _Optional[int] = ..., num_bounded: _Optional[int] = ...) -> None: ...

class CurvePoint(_message.Message):
    __slots__ = ("round", "loss", "score")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    round: int
    loss: float
    score: float
    def __init__(self, round: _Optional[int] = ..., loss: _Optional[float] = ..., score: _Optional[float] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: Status
    def __init__(self, status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...

class SetExcludedRequest(_message.Message):
    __slots__ = ("names", "is_excluded")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    IS_EXCLUDED_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    is_excluded: bool
    def __init__(self, names: _Optional[_Iterable[str]] = ..., is_excluded: bool = ...) -> None: ...

class SetExcludedResponse(_message.Message):
    __slots__ = ("excluded",)
    EXCLUDED_FIELD_NUMBER: _ClassVar[int]
    excluded: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, excluded: _Optional[_Iterable[str]] = ...) -> None: ...

class RelayRequest(_message.Message):
    __slots__ = ("name", "status")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    name: str
    status: Status
    def __init__(self, name: _Optional[str] = ..., status: _Optional[_Union[Status, _Mapping]] = ...) -> None: ...

class RelayResponse(_message.Message):
    __slots__ = ("excluded", "readmitted", "wants_status")
    EXCLUDED_FIELD_NUMBER: _ClassVar[int]
    READMITTED_FIELD_NUMBER: _ClassVar[int]
    WANTS_STATUS_FIELD_NUMBER: _ClassVar[int]
    excluded: _containers.RepeatedScalarFieldContainer[str]
    readmitted: _containers.RepeatedScalarFieldContainer[str]
    wants_status: bool
    def __init__(self, excluded: _Optional[_Iterable[str]] = ..., readmitted: _Optional[_Iterable[str]] = ..., wants_status: bool = ...) -> None: ...
