from fedbeam.wire.v1 import federation_pb2 as _federation_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Job(_message.Message):
    __slots__ = ("id", "owner", "state", "model", "is_custom", "submitted_at", "runs", "repeat", "round", "rounds", "accepted_run", "deployed_run", "canary_run", "pinned_run", "current_runs", "is_decayed", "num_decays", "reason", "round_json", "models", "setback")
    ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IS_CUSTOM_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_RUN_FIELD_NUMBER: _ClassVar[int]
    DEPLOYED_RUN_FIELD_NUMBER: _ClassVar[int]
    CANARY_RUN_FIELD_NUMBER: _ClassVar[int]
    PINNED_RUN_FIELD_NUMBER: _ClassVar[int]
    CURRENT_RUNS_FIELD_NUMBER: _ClassVar[int]
    IS_DECAYED_FIELD_NUMBER: _ClassVar[int]
    NUM_DECAYS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ROUND_JSON_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    SETBACK_FIELD_NUMBER: _ClassVar[int]
    id: str
    owner: str
    state: str
    model: str
    is_custom: bool
    submitted_at: float
    runs: int
    repeat: int
    round: int
    rounds: int
    accepted_run: int
    deployed_run: int
    canary_run: int
    pinned_run: int
    current_runs: _containers.RepeatedScalarFieldContainer[int]
    is_decayed: bool
    num_decays: int
    reason: str
    round_json: str
    models: _containers.RepeatedCompositeFieldContainer[ModelInUse]
    setback: str
    def __init__(self, id: _Optional[str] = ..., owner: _Optional[str] = ..., state: _Optional[str] = ..., model: _Optional[str] = ..., is_custom: bool = ..., submitted_at: _Optional[float] = ..., runs: _Optional[int] = ..., repeat: _Optional[int] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., accepted_run: _Optional[int] = ..., deployed_run: _Optional[int] = ..., canary_run: _Optional[int] = ..., pinned_run: _Optional[int] = ..., current_runs: _Optional[_Iterable[int]] = ..., is_decayed: bool = ..., num_decays: _Optional[int] = ..., reason: _Optional[str] = ..., round_json: _Optional[str] = ..., models: _Optional[_Iterable[_Union[ModelInUse, _Mapping]]] = ..., setback: _Optional[str] = ...) -> None: ...

class ModelInUse(_message.Message):
    __slots__ = ("run", "num_ues", "checked_at", "num_rows", "score", "expected_score", "is_decayed")
    RUN_FIELD_NUMBER: _ClassVar[int]
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    CHECKED_AT_FIELD_NUMBER: _ClassVar[int]
    NUM_ROWS_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SCORE_FIELD_NUMBER: _ClassVar[int]
    IS_DECAYED_FIELD_NUMBER: _ClassVar[int]
    run: int
    num_ues: int
    checked_at: float
    num_rows: int
    score: float
    expected_score: float
    is_decayed: bool
    def __init__(self, run: _Optional[int] = ..., num_ues: _Optional[int] = ..., checked_at: _Optional[float] = ..., num_rows: _Optional[int] = ..., score: _Optional[float] = ..., expected_score: _Optional[float] = ..., is_decayed: bool = ...) -> None: ...

class DescribeDataRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeDataResponse(_message.Message):
    __slots__ = ("holdings",)
    HOLDINGS_FIELD_NUMBER: _ClassVar[int]
    holdings: _containers.RepeatedCompositeFieldContainer[Holding]
    def __init__(self, holdings: _Optional[_Iterable[_Union[Holding, _Mapping]]] = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ("shape", "num_ues", "num_trusting")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    NUM_TRUSTING_FIELD_NUMBER: _ClassVar[int]
    shape: _federation_pb2.Shape
    num_ues: int
    num_trusting: int
    def __init__(self, shape: _Optional[_Union[_federation_pb2.Shape, _Mapping]] = ..., num_ues: _Optional[int] = ..., num_trusting: _Optional[int] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("bundle", "settings_json")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    bundle: bytes
    settings_json: str
    def __init__(self, bundle: _Optional[bytes] = ..., settings_json: _Optional[str] = ...) -> None: ...

class SubmitJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class WatchJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class CancelJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class ChangeJobRequest(_message.Message):
    __slots__ = ("id", "action", "run")
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    id: str
    action: str
    run: int
    def __init__(self, id: _Optional[str] = ..., action: _Optional[str] = ..., run: _Optional[int] = ...) -> None: ...

class ChangeJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: Job
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class FetchJobRequest(_message.Message):
    __slots__ = ("id", "run")
    ID_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    id: str
    run: int
    def __init__(self, id: _Optional[str] = ..., run: _Optional[int] = ...) -> None: ...

class FetchJobResponse(_message.Message):
    __slots__ = ("path", "content")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...
