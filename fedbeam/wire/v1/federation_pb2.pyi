from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JoinRequest(_message.Message):
    __slots__ = ("order_id", "hello", "ready", "update", "scores", "done", "fetch", "pong", "failure", "divergence", "presence", "masked", "renewing", "edge_status", "doubts_data")
    ORDER_ID_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    RENEWING_FIELD_NUMBER: _ClassVar[int]
    EDGE_STATUS_FIELD_NUMBER: _ClassVar[int]
    DOUBTS_DATA_FIELD_NUMBER: _ClassVar[int]
    order_id: int
    hello: Hello
    ready: Ready
    update: Update
    scores: Scores
    done: Done
    fetch: Fetch
    pong: Pong
    failure: str
    divergence: str
    presence: Presence
    masked: Masked
    renewing: Renewing
    edge_status: EdgeStatus
    doubts_data: bool
    def __init__(self, order_id: _Optional[int] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., update: _Optional[_Union[Update, _Mapping]] = ..., scores: _Optional[_Union[Scores, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., fetch: _Optional[_Union[Fetch, _Mapping]] = ..., pong: _Optional[_Union[Pong, _Mapping]] = ..., failure: _Optional[str] = ..., divergence: _Optional[str] = ..., presence: _Optional[_Union[Presence, _Mapping]] = ..., masked: _Optional[_Union[Masked, _Mapping]] = ..., renewing: _Optional[_Union[Renewing, _Mapping]] = ..., edge_status: _Optional[_Union[EdgeStatus, _Mapping]] = ..., doubts_data: bool = ...) -> None: ...

class JoinResponse(_message.Message):
    __slots__ = ("order_id", "route", "setup", "train", "score", "finish", "keep", "ping", "stop", "revocations", "call", "team", "releases", "model")
    ORDER_ID_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    order_id: int
    route: Route
    setup: Setup
    train: Train
    score: Score
    finish: Finish
    keep: Keep
    ping: Ping
    stop: Stop
    revocations: bytes
    call: Call
    team: Team
    releases: Releases
    model: TrainedModel
    def __init__(self, order_id: _Optional[int] = ..., route: _Optional[_Union[Route, _Mapping]] = ..., setup: _Optional[_Union[Setup, _Mapping]] = ..., train: _Optional[_Union[Train, _Mapping]] = ..., score: _Optional[_Union[Score, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., keep: _Optional[_Union[Keep, _Mapping]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ..., stop: _Optional[_Union[Stop, _Mapping]] = ..., revocations: _Optional[bytes] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., team: _Optional[_Union[Team, _Mapping]] = ..., releases: _Optional[_Union[Releases, _Mapping]] = ..., model: _Optional[_Union[TrainedModel, _Mapping]] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("checksum", "whole", "from_base", "root_changes", "edge_changes")
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    FROM_BASE_FIELD_NUMBER: _ClassVar[int]
    ROOT_CHANGES_FIELD_NUMBER: _ClassVar[int]
    EDGE_CHANGES_FIELD_NUMBER: _ClassVar[int]
    checksum: int
    whole: bytes
    from_base: bool
    root_changes: _containers.RepeatedScalarFieldContainer[bytes]
    edge_changes: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, checksum: _Optional[int] = ..., whole: _Optional[bytes] = ..., from_base: bool = ..., root_changes: _Optional[_Iterable[bytes]] = ..., edge_changes: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol_version", "name", "is_edge", "shape", "bundle_sha256", "ticket", "capabilities")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_EDGE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_SHA256_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    is_edge: bool
    shape: Shape
    bundle_sha256: bytes
    ticket: str
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., is_edge: bool = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., bundle_sha256: _Optional[bytes] = ..., ticket: _Optional[str] = ..., capabilities: _Optional[_Iterable[str]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("kind", "row_shape", "conventions", "has_direction", "beam_names", "in_degrees")
    class ConventionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    ROW_SHAPE_FIELD_NUMBER: _ClassVar[int]
    CONVENTIONS_FIELD_NUMBER: _ClassVar[int]
    HAS_DIRECTION_FIELD_NUMBER: _ClassVar[int]
    BEAM_NAMES_FIELD_NUMBER: _ClassVar[int]
    IN_DEGREES_FIELD_NUMBER: _ClassVar[int]
    kind: str
    row_shape: _containers.RepeatedScalarFieldContainer[int]
    conventions: _containers.ScalarMap[str, str]
    has_direction: bool
    beam_names: _containers.RepeatedScalarFieldContainer[str]
    in_degrees: bool
    def __init__(self, kind: _Optional[str] = ..., row_shape: _Optional[_Iterable[int]] = ..., conventions: _Optional[_Mapping[str, str]] = ..., has_direction: bool = ..., beam_names: _Optional[_Iterable[str]] = ..., in_degrees: bool = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("bundle", "bundle_sha256", "settings_json", "split_rule", "num_updates")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_SHA256_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    SPLIT_RULE_FIELD_NUMBER: _ClassVar[int]
    NUM_UPDATES_FIELD_NUMBER: _ClassVar[int]
    bundle: bytes
    bundle_sha256: bytes
    settings_json: str
    split_rule: int
    num_updates: int
    def __init__(self, bundle: _Optional[bytes] = ..., bundle_sha256: _Optional[bytes] = ..., settings_json: _Optional[str] = ..., split_rule: _Optional[int] = ..., num_updates: _Optional[int] = ...) -> None: ...

class Census(_message.Message):
    __slots__ = ("num_ues", "num_rows", "data_bytes", "num_private", "epsilon")
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    NUM_ROWS_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    NUM_PRIVATE_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    num_ues: int
    num_rows: int
    data_bytes: int
    num_private: int
    epsilon: float
    def __init__(self, num_ues: _Optional[int] = ..., num_rows: _Optional[int] = ..., data_bytes: _Optional[int] = ..., num_private: _Optional[int] = ..., epsilon: _Optional[float] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("census", "card")
    CENSUS_FIELD_NUMBER: _ClassVar[int]
    CARD_FIELD_NUMBER: _ClassVar[int]
    census: Census
    card: Card
    def __init__(self, census: _Optional[_Union[Census, _Mapping]] = ..., card: _Optional[_Union[Card, _Mapping]] = ...) -> None: ...

class Card(_message.Message):
    __slots__ = ("name", "public_key", "certificate", "signature")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    name: str
    public_key: bytes
    certificate: bytes
    signature: bytes
    def __init__(self, name: _Optional[str] = ..., public_key: _Optional[bytes] = ..., certificate: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Team(_message.Message):
    __slots__ = ("cards", "revocations")
    CARDS_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    cards: _containers.RepeatedCompositeFieldContainer[Card]
    revocations: bytes
    def __init__(self, cards: _Optional[_Iterable[_Union[Card, _Mapping]]] = ..., revocations: _Optional[bytes] = ...) -> None: ...

class SumFormat(_message.Message):
    __slots__ = ("team_rows", "scales", "cycle", "is_wide", "is_sample")
    TEAM_ROWS_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    CYCLE_FIELD_NUMBER: _ClassVar[int]
    IS_WIDE_FIELD_NUMBER: _ClassVar[int]
    IS_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    team_rows: int
    scales: bytes
    cycle: int
    is_wide: bool
    is_sample: bool
    def __init__(self, team_rows: _Optional[int] = ..., scales: _Optional[bytes] = ..., cycle: _Optional[int] = ..., is_wide: bool = ..., is_sample: bool = ...) -> None: ...

class Masked(_message.Message):
    __slots__ = ("payload", "compute_s", "refusal")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_S_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    compute_s: float
    refusal: str
    def __init__(self, payload: _Optional[bytes] = ..., compute_s: _Optional[float] = ..., refusal: _Optional[str] = ...) -> None: ...

class Schedule(_message.Message):
    __slots__ = ("participants", "local_steps", "edge_rounds", "bits", "keep")
    PARTICIPANTS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    EDGE_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    participants: int
    local_steps: int
    edge_rounds: int
    bits: int
    keep: float
    def __init__(self, participants: _Optional[int] = ..., local_steps: _Optional[int] = ..., edge_rounds: _Optional[int] = ..., bits: _Optional[int] = ..., keep: _Optional[float] = ...) -> None: ...

class Train(_message.Message):
    __slots__ = ("round_key", "schedule", "tuner_state", "edge_state", "broadcast", "unused_since", "sum_format", "usual_loss")
    ROUND_KEY_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    TUNER_STATE_FIELD_NUMBER: _ClassVar[int]
    EDGE_STATE_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    UNUSED_SINCE_FIELD_NUMBER: _ClassVar[int]
    SUM_FORMAT_FIELD_NUMBER: _ClassVar[int]
    USUAL_LOSS_FIELD_NUMBER: _ClassVar[int]
    round_key: _containers.RepeatedScalarFieldContainer[int]
    schedule: Schedule
    tuner_state: bytes
    edge_state: bytes
    broadcast: bytes
    unused_since: _containers.RepeatedScalarFieldContainer[int]
    sum_format: SumFormat
    usual_loss: float
    def __init__(self, round_key: _Optional[_Iterable[int]] = ..., schedule: _Optional[_Union[Schedule, _Mapping]] = ..., tuner_state: _Optional[bytes] = ..., edge_state: _Optional[bytes] = ..., broadcast: _Optional[bytes] = ..., unused_since: _Optional[_Iterable[int]] = ..., sum_format: _Optional[_Union[SumFormat, _Mapping]] = ..., usual_loss: _Optional[float] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("payload", "step_length", "num_rows", "num_samples", "loss", "compute_s", "edge_epoch")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    STEP_LENGTH_FIELD_NUMBER: _ClassVar[int]
    NUM_ROWS_FIELD_NUMBER: _ClassVar[int]
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_S_FIELD_NUMBER: _ClassVar[int]
    EDGE_EPOCH_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    step_length: float
    num_rows: int
    num_samples: int
    loss: float
    compute_s: float
    edge_epoch: EdgeEpoch
    def __init__(self, payload: _Optional[bytes] = ..., step_length: _Optional[float] = ..., num_rows: _Optional[int] = ..., num_samples: _Optional[int] = ..., loss: _Optional[float] = ..., compute_s: _Optional[float] = ..., edge_epoch: _Optional[_Union[EdgeEpoch, _Mapping]] = ...) -> None: ...

class EdgeEpoch(_message.Message):
    __slots__ = ("costs", "schedule", "tuner_state", "edge_state")
    COSTS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    TUNER_STATE_FIELD_NUMBER: _ClassVar[int]
    EDGE_STATE_FIELD_NUMBER: _ClassVar[int]
    costs: _containers.RepeatedScalarFieldContainer[float]
    schedule: Schedule
    tuner_state: bytes
    edge_state: bytes
    def __init__(self, costs: _Optional[_Iterable[float]] = ..., schedule: _Optional[_Union[Schedule, _Mapping]] = ..., tuner_state: _Optional[bytes] = ..., edge_state: _Optional[bytes] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("is_test", "edge_state")
    IS_TEST_FIELD_NUMBER: _ClassVar[int]
    EDGE_STATE_FIELD_NUMBER: _ClassVar[int]
    is_test: bool
    edge_state: bytes
    def __init__(self, is_test: bool = ..., edge_state: _Optional[bytes] = ...) -> None: ...

class Scores(_message.Message):
    __slots__ = ("tallies", "num_ues", "loss", "ue_names")
    class TalliesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tally
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tally, _Mapping]] = ...) -> None: ...
    TALLIES_FIELD_NUMBER: _ClassVar[int]
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    UE_NAMES_FIELD_NUMBER: _ClassVar[int]
    tallies: _containers.MessageMap[str, Tally]
    num_ues: int
    loss: float
    ue_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tallies: _Optional[_Mapping[str, Tally]] = ..., num_ues: _Optional[int] = ..., loss: _Optional[float] = ..., ue_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("num_rows", "sums")
    NUM_ROWS_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    num_rows: int
    sums: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, num_rows: _Optional[int] = ..., sums: _Optional[_Iterable[float]] = ...) -> None: ...

class EdgeStatus(_message.Message):
    __slots__ = ("census", "uplink_bytes", "downlink_bytes", "num_late", "num_rejected", "num_bounded", "new_ues")
    CENSUS_FIELD_NUMBER: _ClassVar[int]
    UPLINK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_BYTES_FIELD_NUMBER: _ClassVar[int]
    NUM_LATE_FIELD_NUMBER: _ClassVar[int]
    NUM_REJECTED_FIELD_NUMBER: _ClassVar[int]
    NUM_BOUNDED_FIELD_NUMBER: _ClassVar[int]
    NEW_UES_FIELD_NUMBER: _ClassVar[int]
    census: Census
    uplink_bytes: int
    downlink_bytes: int
    num_late: int
    num_rejected: int
    num_bounded: int
    new_ues: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, census: _Optional[_Union[Census, _Mapping]] = ..., uplink_bytes: _Optional[int] = ..., downlink_bytes: _Optional[int] = ..., num_late: _Optional[int] = ..., num_rejected: _Optional[int] = ..., num_bounded: _Optional[int] = ..., new_ues: _Optional[_Iterable[str]] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Keep(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Fetch(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ping(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Pong(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Renewing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Stop(_message.Message):
    __slots__ = ("reason", "is_refusal")
    REASON_FIELD_NUMBER: _ClassVar[int]
    IS_REFUSAL_FIELD_NUMBER: _ClassVar[int]
    reason: str
    is_refusal: bool
    def __init__(self, reason: _Optional[str] = ..., is_refusal: bool = ...) -> None: ...

class Presence(_message.Message):
    __slots__ = ("protocol_version", "name", "is_edge", "groups", "models")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_EDGE_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    name: str
    is_edge: bool
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    models: ModelStatus
    def __init__(self, protocol_version: _Optional[int] = ..., name: _Optional[str] = ..., is_edge: bool = ..., groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., models: _Optional[_Union[ModelStatus, _Mapping]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("num_ues", "shape", "submitters", "failed_ticket", "failure", "deployed", "releases_digest")
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SUBMITTERS_FIELD_NUMBER: _ClassVar[int]
    FAILED_TICKET_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DEPLOYED_FIELD_NUMBER: _ClassVar[int]
    RELEASES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    num_ues: int
    shape: Shape
    submitters: _containers.RepeatedScalarFieldContainer[str]
    failed_ticket: str
    failure: str
    deployed: _containers.RepeatedCompositeFieldContainer[ModelId]
    releases_digest: str
    def __init__(self, num_ues: _Optional[int] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., submitters: _Optional[_Iterable[str]] = ..., failed_ticket: _Optional[str] = ..., failure: _Optional[str] = ..., deployed: _Optional[_Iterable[_Union[ModelId, _Mapping]]] = ..., releases_digest: _Optional[str] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("ticket", "job", "submitter", "is_built_in", "shape", "run", "is_check")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    IS_BUILT_IN_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    IS_CHECK_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    job: str
    submitter: str
    is_built_in: bool
    shape: Shape
    run: int
    is_check: bool
    def __init__(self, ticket: _Optional[str] = ..., job: _Optional[str] = ..., submitter: _Optional[str] = ..., is_built_in: bool = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., run: _Optional[int] = ..., is_check: bool = ...) -> None: ...

class ModelId(_message.Message):
    __slots__ = ("job", "run")
    JOB_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    job: str
    run: int
    def __init__(self, job: _Optional[str] = ..., run: _Optional[int] = ...) -> None: ...

class Release(_message.Message):
    __slots__ = ("model", "submitter", "shape", "ticket", "only_ues", "check_every_s")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ONLY_UES_FIELD_NUMBER: _ClassVar[int]
    CHECK_EVERY_S_FIELD_NUMBER: _ClassVar[int]
    model: ModelId
    submitter: str
    shape: Shape
    ticket: str
    only_ues: _containers.RepeatedScalarFieldContainer[str]
    check_every_s: float
    def __init__(self, model: _Optional[_Union[ModelId, _Mapping]] = ..., submitter: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., ticket: _Optional[str] = ..., only_ues: _Optional[_Iterable[str]] = ..., check_every_s: _Optional[float] = ...) -> None: ...

class Releases(_message.Message):
    __slots__ = ("digest", "releases")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    releases: _containers.RepeatedCompositeFieldContainer[Release]
    def __init__(self, digest: _Optional[str] = ..., releases: _Optional[_Iterable[_Union[Release, _Mapping]]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("wanted", "new_rows")
    WANTED_FIELD_NUMBER: _ClassVar[int]
    NEW_ROWS_FIELD_NUMBER: _ClassVar[int]
    wanted: _containers.RepeatedCompositeFieldContainer[ModelId]
    new_rows: _containers.RepeatedCompositeFieldContainer[NewRows]
    def __init__(self, wanted: _Optional[_Iterable[_Union[ModelId, _Mapping]]] = ..., new_rows: _Optional[_Iterable[_Union[NewRows, _Mapping]]] = ...) -> None: ...

class NewRows(_message.Message):
    __slots__ = ("model", "num_ues", "team")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    model: ModelId
    num_ues: int
    team: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[_Union[ModelId, _Mapping]] = ..., num_ues: _Optional[int] = ..., team: _Optional[_Iterable[str]] = ...) -> None: ...

class TrainedModel(_message.Message):
    __slots__ = ("id", "onnx", "parameters_sha256", "shape")
    ID_FIELD_NUMBER: _ClassVar[int]
    ONNX_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_SHA256_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    id: ModelId
    onnx: bytes
    parameters_sha256: str
    shape: Shape
    def __init__(self, id: _Optional[_Union[ModelId, _Mapping]] = ..., onnx: _Optional[bytes] = ..., parameters_sha256: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
