from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OptimizerRequest(_message.Message):
    __slots__ = ("request_id", "run_id", "open", "report", "close", "ping", "analytics")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    ANALYTICS_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    run_id: str
    open: OpenRun
    report: ReportEvents
    close: CloseRun
    ping: OptimizerPing
    analytics: AskAnalytics
    def __init__(self, request_id: _Optional[int] = ..., run_id: _Optional[str] = ..., open: _Optional[_Union[OpenRun, _Mapping]] = ..., report: _Optional[_Union[ReportEvents, _Mapping]] = ..., close: _Optional[_Union[CloseRun, _Mapping]] = ..., ping: _Optional[_Union[OptimizerPing, _Mapping]] = ..., analytics: _Optional[_Union[AskAnalytics, _Mapping]] = ...) -> None: ...

class OptimizerReply(_message.Message):
    __slots__ = ("request_id", "advice", "error", "pong", "analytics")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PONG_FIELD_NUMBER: _ClassVar[int]
    ANALYTICS_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    advice: Advice
    error: OptimizerError
    pong: OptimizerPing
    analytics: Analytics
    def __init__(self, request_id: _Optional[int] = ..., advice: _Optional[_Union[Advice, _Mapping]] = ..., error: _Optional[_Union[OptimizerError, _Mapping]] = ..., pong: _Optional[_Union[OptimizerPing, _Mapping]] = ..., analytics: _Optional[_Union[Analytics, _Mapping]] = ...) -> None: ...

class OpenRun(_message.Message):
    __slots__ = ("name", "setup", "tuner_state", "num_events")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    TUNER_STATE_FIELD_NUMBER: _ClassVar[int]
    NUM_EVENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    setup: TunerSetup
    tuner_state: str
    num_events: int
    def __init__(self, name: _Optional[str] = ..., setup: _Optional[_Union[TunerSetup, _Mapping]] = ..., tuner_state: _Optional[str] = ..., num_events: _Optional[int] = ...) -> None: ...

class ReportEvents(_message.Message):
    __slots__ = ("first_event", "events")
    FIRST_EVENT_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    first_event: int
    events: _containers.RepeatedCompositeFieldContainer[TunerEvent]
    def __init__(self, first_event: _Optional[int] = ..., events: _Optional[_Iterable[_Union[TunerEvent, _Mapping]]] = ...) -> None: ...

class CloseRun(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OptimizerPing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AskAnalytics(_message.Message):
    __slots__ = ("first_edge",)
    FIRST_EDGE_FIELD_NUMBER: _ClassVar[int]
    first_edge: int
    def __init__(self, first_edge: _Optional[int] = ...) -> None: ...

class Analytics(_message.Message):
    __slots__ = ("edges", "num_edges")
    EDGES_FIELD_NUMBER: _ClassVar[int]
    NUM_EDGES_FIELD_NUMBER: _ClassVar[int]
    edges: _containers.RepeatedCompositeFieldContainer[EdgeAnalytics]
    num_edges: int
    def __init__(self, edges: _Optional[_Iterable[_Union[EdgeAnalytics, _Mapping]]] = ..., num_edges: _Optional[int] = ...) -> None: ...

class EdgeAnalytics(_message.Message):
    __slots__ = ("name", "is_open", "age_s", "num_rounds", "num_ues", "lost_share", "uplink_bps", "compute_s")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_OPEN_FIELD_NUMBER: _ClassVar[int]
    AGE_S_FIELD_NUMBER: _ClassVar[int]
    NUM_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    NUM_UES_FIELD_NUMBER: _ClassVar[int]
    LOST_SHARE_FIELD_NUMBER: _ClassVar[int]
    UPLINK_BPS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_S_FIELD_NUMBER: _ClassVar[int]
    name: str
    is_open: bool
    age_s: float
    num_rounds: int
    num_ues: int
    lost_share: float
    uplink_bps: Spread
    compute_s: Spread
    def __init__(self, name: _Optional[str] = ..., is_open: bool = ..., age_s: _Optional[float] = ..., num_rounds: _Optional[int] = ..., num_ues: _Optional[int] = ..., lost_share: _Optional[float] = ..., uplink_bps: _Optional[_Union[Spread, _Mapping]] = ..., compute_s: _Optional[_Union[Spread, _Mapping]] = ...) -> None: ...

class Spread(_message.Message):
    __slots__ = ("lowest", "median", "highest")
    LOWEST_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    lowest: float
    median: float
    highest: float
    def __init__(self, lowest: _Optional[float] = ..., median: _Optional[float] = ..., highest: _Optional[float] = ...) -> None: ...

class UeTimes(_message.Message):
    __slots__ = ("uplink_bps", "compute_s")
    UPLINK_BPS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_S_FIELD_NUMBER: _ClassVar[int]
    uplink_bps: Spread
    compute_s: Spread
    def __init__(self, uplink_bps: _Optional[_Union[Spread, _Mapping]] = ..., compute_s: _Optional[_Union[Spread, _Mapping]] = ...) -> None: ...

class Advice(_message.Message):
    __slots__ = ("knobs", "tuner_state", "num_events")
    KNOBS_FIELD_NUMBER: _ClassVar[int]
    TUNER_STATE_FIELD_NUMBER: _ClassVar[int]
    NUM_EVENTS_FIELD_NUMBER: _ClassVar[int]
    knobs: TunedKnobs
    tuner_state: str
    num_events: int
    def __init__(self, knobs: _Optional[_Union[TunedKnobs, _Mapping]] = ..., tuner_state: _Optional[str] = ..., num_events: _Optional[int] = ...) -> None: ...

class OptimizerError(_message.Message):
    __slots__ = ("code", "message")
    class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CODE_UNSPECIFIED: _ClassVar[OptimizerError.Code]
        CODE_MALFORMED: _ClassVar[OptimizerError.Code]
        CODE_TOO_LARGE: _ClassVar[OptimizerError.Code]
        CODE_INVALID: _ClassVar[OptimizerError.Code]
        CODE_UNKNOWN_RUN: _ClassVar[OptimizerError.Code]
        CODE_OUT_OF_ORDER: _ClassVar[OptimizerError.Code]
        CODE_TOO_MANY_RUNS: _ClassVar[OptimizerError.Code]
    CODE_UNSPECIFIED: OptimizerError.Code
    CODE_MALFORMED: OptimizerError.Code
    CODE_TOO_LARGE: OptimizerError.Code
    CODE_INVALID: OptimizerError.Code
    CODE_UNKNOWN_RUN: OptimizerError.Code
    CODE_OUT_OF_ORDER: OptimizerError.Code
    CODE_TOO_MANY_RUNS: OptimizerError.Code
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: OptimizerError.Code
    message: str
    def __init__(self, code: _Optional[_Union[OptimizerError.Code, str]] = ..., message: _Optional[str] = ...) -> None: ...

class TunedKnobs(_message.Message):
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

class TunerSetup(_message.Message):
    __slots__ = ("start", "tuner", "preferences", "lowest", "highest", "tunes_edge_rounds", "outlook", "pricing", "comparison", "edge_signs", "threshold", "penalty", "measured_costs", "team_size", "compressions")
    START_FIELD_NUMBER: _ClassVar[int]
    TUNER_FIELD_NUMBER: _ClassVar[int]
    PREFERENCES_FIELD_NUMBER: _ClassVar[int]
    LOWEST_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    TUNES_EDGE_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    OUTLOOK_FIELD_NUMBER: _ClassVar[int]
    PRICING_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    EDGE_SIGNS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    MEASURED_COSTS_FIELD_NUMBER: _ClassVar[int]
    TEAM_SIZE_FIELD_NUMBER: _ClassVar[int]
    COMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    start: TunedKnobs
    tuner: str
    preferences: _containers.RepeatedScalarFieldContainer[float]
    lowest: TunedKnobs
    highest: TunedKnobs
    tunes_edge_rounds: bool
    outlook: RunOutlook
    pricing: RoundPricing
    comparison: str
    edge_signs: _containers.RepeatedScalarFieldContainer[int]
    threshold: float
    penalty: float
    measured_costs: bool
    team_size: int
    compressions: _containers.RepeatedCompositeFieldContainer[UpdateCompression]
    def __init__(self, start: _Optional[_Union[TunedKnobs, _Mapping]] = ..., tuner: _Optional[str] = ..., preferences: _Optional[_Iterable[float]] = ..., lowest: _Optional[_Union[TunedKnobs, _Mapping]] = ..., highest: _Optional[_Union[TunedKnobs, _Mapping]] = ..., tunes_edge_rounds: bool = ..., outlook: _Optional[_Union[RunOutlook, _Mapping]] = ..., pricing: _Optional[_Union[RoundPricing, _Mapping]] = ..., comparison: _Optional[str] = ..., edge_signs: _Optional[_Iterable[int]] = ..., threshold: _Optional[float] = ..., penalty: _Optional[float] = ..., measured_costs: bool = ..., team_size: _Optional[int] = ..., compressions: _Optional[_Iterable[_Union[UpdateCompression, _Mapping]]] = ...) -> None: ...

class UpdateCompression(_message.Message):
    __slots__ = ("bits", "keep", "payload_bytes")
    BITS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    bits: int
    keep: float
    payload_bytes: int
    def __init__(self, bits: _Optional[int] = ..., keep: _Optional[float] = ..., payload_bytes: _Optional[int] = ...) -> None: ...

class RunOutlook(_message.Message):
    __slots__ = ("target", "max_rounds", "difficulty", "useful_steps", "noise")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    MAX_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    DIFFICULTY_FIELD_NUMBER: _ClassVar[int]
    USEFUL_STEPS_FIELD_NUMBER: _ClassVar[int]
    NOISE_FIELD_NUMBER: _ClassVar[int]
    target: float
    max_rounds: int
    difficulty: float
    useful_steps: float
    noise: float
    def __init__(self, target: _Optional[float] = ..., max_rounds: _Optional[int] = ..., difficulty: _Optional[float] = ..., useful_steps: _Optional[float] = ..., noise: _Optional[float] = ...) -> None: ...

class RoundPricing(_message.Message):
    __slots__ = ("points", "download_s", "num_edges", "backhaul_s")
    class Point(_message.Message):
        __slots__ = ("participants", "step_time", "upload_s")
        PARTICIPANTS_FIELD_NUMBER: _ClassVar[int]
        STEP_TIME_FIELD_NUMBER: _ClassVar[int]
        UPLOAD_S_FIELD_NUMBER: _ClassVar[int]
        participants: int
        step_time: float
        upload_s: float
        def __init__(self, participants: _Optional[int] = ..., step_time: _Optional[float] = ..., upload_s: _Optional[float] = ...) -> None: ...
    POINTS_FIELD_NUMBER: _ClassVar[int]
    DOWNLOAD_S_FIELD_NUMBER: _ClassVar[int]
    NUM_EDGES_FIELD_NUMBER: _ClassVar[int]
    BACKHAUL_S_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[RoundPricing.Point]
    download_s: float
    num_edges: int
    backhaul_s: float
    def __init__(self, points: _Optional[_Iterable[_Union[RoundPricing.Point, _Mapping]]] = ..., download_s: _Optional[float] = ..., num_edges: _Optional[int] = ..., backhaul_s: _Optional[float] = ...) -> None: ...

class TunerEvent(_message.Message):
    __slots__ = ("report", "restart")
    REPORT_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    report: TunerReport
    restart: bool
    def __init__(self, report: _Optional[_Union[TunerReport, _Mapping]] = ..., restart: bool = ...) -> None: ...

class TunerCosts(_message.Message):
    __slots__ = ("comp_time", "trans_time", "comp_load", "trans_load")
    COMP_TIME_FIELD_NUMBER: _ClassVar[int]
    TRANS_TIME_FIELD_NUMBER: _ClassVar[int]
    COMP_LOAD_FIELD_NUMBER: _ClassVar[int]
    TRANS_LOAD_FIELD_NUMBER: _ClassVar[int]
    comp_time: float
    trans_time: float
    comp_load: float
    trans_load: float
    def __init__(self, comp_time: _Optional[float] = ..., trans_time: _Optional[float] = ..., comp_load: _Optional[float] = ..., trans_load: _Optional[float] = ...) -> None: ...

class TunerReport(_message.Message):
    __slots__ = ("accuracy", "costs", "knobs", "uplink_bytes", "downlink_bytes", "data_bytes", "round_s", "num_connected", "num_late", "num_rejected", "num_rounds", "num_lost", "ue_times")
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    KNOBS_FIELD_NUMBER: _ClassVar[int]
    UPLINK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DOWNLINK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROUND_S_FIELD_NUMBER: _ClassVar[int]
    NUM_CONNECTED_FIELD_NUMBER: _ClassVar[int]
    NUM_LATE_FIELD_NUMBER: _ClassVar[int]
    NUM_REJECTED_FIELD_NUMBER: _ClassVar[int]
    NUM_ROUNDS_FIELD_NUMBER: _ClassVar[int]
    NUM_LOST_FIELD_NUMBER: _ClassVar[int]
    UE_TIMES_FIELD_NUMBER: _ClassVar[int]
    accuracy: float
    costs: TunerCosts
    knobs: TunedKnobs
    uplink_bytes: int
    downlink_bytes: int
    data_bytes: int
    round_s: float
    num_connected: int
    num_late: int
    num_rejected: int
    num_rounds: int
    num_lost: int
    ue_times: UeTimes
    def __init__(self, accuracy: _Optional[float] = ..., costs: _Optional[_Union[TunerCosts, _Mapping]] = ..., knobs: _Optional[_Union[TunedKnobs, _Mapping]] = ..., uplink_bytes: _Optional[int] = ..., downlink_bytes: _Optional[int] = ..., data_bytes: _Optional[int] = ..., round_s: _Optional[float] = ..., num_connected: _Optional[int] = ..., num_late: _Optional[int] = ..., num_rejected: _Optional[int] = ..., num_rounds: _Optional[int] = ..., num_lost: _Optional[int] = ..., ue_times: _Optional[_Union[UeTimes, _Mapping]] = ...) -> None: ...
