"""Updates per second of 100 simulated UEs with the default model, beside Flower's and pfl."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Row
from benchmarks.measure import ROLE, Command, Usage, median_usage, per_round, running

_NUM_UES = 100


def rows(bench: Bench) -> Iterator[Row]:
    data = bench.generate("--ues", _NUM_UES)
    folder = bench.dealt(data)[0].parent
    ours = _steady(bench, [*ROLE, "simulation", data])
    for name, script, factor in (("Flower", "flower_simulation", 10), ("pfl", "pfl_simulation", 2)):
        peer = _steady(bench, [*bench.peer(script), folder, bench.fresh("home")])
        yield Row(
            f"beside {name}",
            f"{_NUM_UES / ours.wall_s:,.0f} against {_NUM_UES / peer.wall_s:,.0f} updates/s "
            f"({peer.wall_s / ours.wall_s:.1f}x; {peer.cpu_s / ours.cpu_s:.1f}x in CPU time)",
            f"{factor}x",
            peer.wall_s >= factor * ours.wall_s,
        )


def _steady(bench: Bench, command: Command) -> Usage:
    with running(command) as (process,):
        return median_usage([per_round(process, bench.window_s, 2) for _ in bench.repeats])
