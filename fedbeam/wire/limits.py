"""Limits and timers of the gRPC links."""

MAX_MESSAGE_BYTES = 256 << 20
"""Room for one model of 67 million parameters as float32."""
MAX_STREAMS = 20_000
MAX_STREAMS_PER_DEVICE = 8
"""A device needs one, but the server is slow to notice those that a loss of signal has cut."""
MAX_UNREAD_MESSAGES = 64
"""A client answers requests one by one, so more than this waiting from one link is a flood."""
MAX_UNREAD_BYTES = MAX_MESSAGE_BYTES
HELLO_TIMEOUT_S = 30.0
LONGEST_WAIT_S = 5.0
"""A client with no link dials at least this often."""
REJOIN_S = 3 * LONGEST_WAIT_S
"""How long a restarted server gives its clients to dial again and load the model."""

HEARTBEAT_METHOD = "/fedbeam.wire.v1.LinkService/Heartbeat"
HEARTBEAT_S = 5.0
"""Heartbeats come often enough that gRPC never sends a keep-alive ping on a working link. On a slow
link that ping would wait behind a large message until it timed out."""

# A slow link with a deep queue can stall for over 15 s after a loss, and no ping should follow.
_PING_AFTER_MS = 25_000
_PING_TIMEOUT_MS = 15_000

_BOTH_ENDS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _PING_AFTER_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
    # This becomes TCP_USER_TIMEOUT, which ends a link that is too stuck to take a ping.
    ("grpc.keepalive_timeout_ms", _PING_AFTER_MS + _PING_TIMEOUT_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC would size its window by sending a ping with every message, which doubles the packets
    # of a small round. This fixed window carries 300 Mbit/s over a round trip of 100 ms.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 1 << 20),
    ("grpc.enable_channelz", 0),
    # Payloads are compact already, and with no compression there is no decompression bomb.
    ("grpc.compression_enabled_algorithms_bitset", 1),
]
SERVER_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.max_allowed_incoming_connections", MAX_STREAMS),
    ("grpc.max_concurrent_streams", MAX_STREAMS_PER_DEVICE),
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.max_connection_idle_ms", 60_000),
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
CLIENT_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.use_local_subchannel_pool", 1),  # Each attempt dials afresh, on our own back-off.
    ("grpc.enable_retries", 0),
]


def proxy_option(proxy: str | None) -> tuple[str, str | int]:
    """Without this option, gRPC would use the environment's proxy."""
    return ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
