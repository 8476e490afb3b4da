"""A bad link to a new network namespace: two TUN devices, and a relay that delays and drops."""

import fcntl
import heapq
import math
import os
import random
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from benchmarks.measure import Command, running

_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_ECHO_PORT = 7007
_ECHO = f"""
import socket
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", {_ECHO_PORT})); print(flush=True)
while True: s.sendto(*s.recvfrom(64))
"""


@dataclass
class RadioLink:
    """`delay_s` and `loss` hold each way, and may be changed. `enter` runs a command at `far`.

    All senders at `far` share the uplink's rate, and all its receivers the downlink's.
    """

    near: str
    far: str
    enter: Command
    delay_s: float = 0.0
    loss: float = 0.0
    downlink_bps: float = math.inf
    uplink_bps: float = math.inf
    is_open: bool = True

    def probe(self, count: int = 400) -> tuple[float, float]:
        """Return the median round trip in seconds, and the share of round trips that are lost."""
        trips_s = []
        with socket.socket(type=socket.SOCK_DGRAM) as own, suppress(TimeoutError):
            own.settimeout(1)
            own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            for _ in range(count // 50):
                for _ in range(50):
                    own.sendto(struct.pack("d", time.monotonic()), (self.far, _ECHO_PORT))
                while select.select([own], [], [], 0.4)[0]:
                    trips_s.append(-struct.unpack("d", own.recv(64))[0] + time.monotonic())
        return sorted(trips_s)[len(trips_s) // 2] if trips_s else float("inf"), 1 - len(
            trips_s
        ) / count

    def relay(self, ends: tuple[int, int]) -> None:
        rng, free_at = random.Random(self.far), dict.fromkeys(ends, 0.0)
        on_air: list[tuple[float, int, bytes]] = []
        while self.is_open:
            wait_s = max(0, on_air[0][0] - time.monotonic()) if on_air else 0.1
            for end in select.select(ends, [], [], wait_s)[0]:
                packet = os.read(end, 65536)
                bps = self.downlink_bps if end == ends[0] else self.uplink_bps
                free_at[end] = max(free_at[end], time.monotonic()) + 8 * len(packet) / bps
                if rng.random() >= self.loss:
                    heapq.heappush(on_air, (free_at[end] + self.delay_s, sum(ends) - end, packet))
            while on_air and on_air[0][0] <= time.monotonic():
                os.write(*heapq.heappop(on_air)[1:])


@contextmanager
def radio_link(number: int) -> Iterator[RadioLink]:
    """Join this namespace, which must be the benchmark's own, to a new one."""
    with running(["unshare", "--net", sys.executable, "-c", _ECHO]) as (holder,):
        holder.stdout.readline()
        enter = ["nsenter", "--net", "--preserve-credentials", "--target", holder.pid]
        link = RadioLink(f"10.77.{number}.1", f"10.77.{number}.2", enter)
        ends = _tun(f"near{number}"), _tun(f"far{number}")
        _ip([], "link", "set", f"far{number}", "netns", holder.pid)
        for prefix, device, address in (([], "near", link.near), (enter, "far", link.far)):
            _ip(prefix, "address", "add", f"{address}/24", "dev", f"{device}{number}")
            _ip(prefix, "link", "set", f"{device}{number}", "up")
        relay = threading.Thread(target=link.relay, args=(ends,))
        relay.start()
        try:
            yield link
        finally:
            link.is_open = False
            relay.join()
            for end in ends:
                os.close(end)


def _tun(name: str) -> int:
    if sys.platform != "linux":
        raise NotImplementedError
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN_NO_PI))
    return descriptor


def _ip(prefix: Command, *arguments: object) -> None:
    subprocess.run(list(map(str, [*prefix, "ip", *arguments])), check=True)
