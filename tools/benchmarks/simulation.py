"""Updates a second of 100 simulated UEs with the default model and masks, beside three peers."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import ROLE, Command, Usage, fedbeam

_NUM_UES, _FACTOR = 100, 10
_PAPER = "--codebook", "angle", "--beams", 360


def rows(bench: Bench) -> Iterator[Row]:
    data = bench.generate("--ues", _NUM_UES)
    folder = bench.dealt(data)[0].parent
    is_same = _model(bench, data, "--cores", 1) == _model(bench, data)
    ours = bench.steady([*ROLE, "simulation", data])
    flower = bench.steady([*bench.peer("flower_simulation"), folder, bench.fresh("home")])
    yield Row(
        "simulated updates a second, on all cores, against Flower's simulation",
        f"{_compared(ours, flower)}; {'the same' if is_same else 'ANOTHER'} model on one core",
        f"{_FACTOR} times",
        is_same and flower.wall_s >= _FACTOR * ours.wall_s,
    )
    others: dict[str, Command] = {
        "a batched torch loop": [*bench.peer("torch_loop"), folder],
        "pfl": [*bench.peer("pfl_simulation"), folder],
        "fedbeam on one core": [*ROLE, "simulation", data, 1],
    }
    for name, command in others.items():
        yield Row(f"the same, against {name}", _compared(ours, bench.steady(command)))


def _model(bench: Bench, data: Path, *flags: object) -> object:
    short = "--in-process", "--rounds", 10, "--no-report", "--out", bench.fresh()
    return fedbeam("train", "--data", data, *_PAPER, *short, *flags)["parameters_sha256"]


def _compared(ours: Usage, peer: Usage) -> str:
    return (
        f"{_NUM_UES / ours.wall_s:,.0f} against {_NUM_UES / peer.wall_s:,.0f}: "
        f"{peer.wall_s / ours.wall_s:.1f} times ({peer.cpu_s / ours.cpu_s:.1f} in CPU time)"
    )
