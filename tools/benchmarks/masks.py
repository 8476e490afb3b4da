"""The cost of a masked round, beside Flower's SecAgg+."""

from collections.abc import Iterator

from benchmarks import echo
from benchmarks.bench import Bench, Row
from benchmarks.measure import ROLE, Command, Usage, median_usage, per_round, running

_FACTOR = 15


def rows(bench: Bench) -> Iterator[Row]:
    for num_ues in (8,) if bench.quick else (8, 64):
        theirs, their_bytes = _steady(bench, [[*bench.peer("flower_secagg"), num_ues, 514]])
        in_one_process = [*ROLE, "echo_server", "", num_ues, 514, 4, "masked"]
        ways: dict[str, list[Command]] = {
            "in one process too": [in_one_process],
            "over gRPC": echo.ours(num_ues, 514, 4, masked=True),
        }
        for how, commands in ways.items():
            ours, our_bytes = _steady(bench, commands)
            cpu_ratio, bytes_ratio = theirs.cpu_s / ours.cpu_s, their_bytes / our_bytes
            yield Row(
                f"{num_ues} UEs, 514 parameters, against SecAgg+ in one process; fedbeam {how}",
                f"CPU {ours.cpu_s * 1e3:.1f} against {theirs.cpu_s * 1e3:.0f} ms "
                f"({cpu_ratio:.1f}x); {our_bytes // num_ues:,} against "
                f"{their_bytes // num_ues:,} bytes a UE ({bytes_ratio:.1f}x)",
                f"{_FACTOR}x",
                min(cpu_ratio, bytes_ratio) >= _FACTOR,
            )


def _steady(bench: Bench, commands: list[Command]) -> tuple[Usage, int]:
    """Return the cost of a round, and its bytes both ways."""
    with running(*commands) as (server, *_):
        usage = median_usage([per_round(server, bench.window_s, 3) for _ in bench.repeats])
        return usage, int(server.stdout.readline().split()[-1])
