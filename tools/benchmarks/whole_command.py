"""`fedbeam train` from start to end, beside Flower with torch clients on the same work."""

import json
import os
from collections.abc import Iterator
from unittest import mock

from benchmarks.bench import Bench, Row
from benchmarks.echo import compared
from benchmarks.measure import FEDBEAM, Usage, free_address, median_usage, whole

_NUM_ROUNDS = 100


def rows(bench: Bench) -> Iterator[Row]:
    with mock.patch.dict(os.environ, FEDBEAM_CACHE=str(bench.fresh("cache"))):
        cold, _ = _ours(bench)
        pairs = [(_ours(bench), _flower(bench)) for _ in bench.repeats]
    ours, flower = (median_usage([usage for usage, _ in side]) for side in zip(*pairs, strict=True))
    gains = " against ".join(f"{gain:.3f}" for _, gain in pairs[0])
    yield compared(f"{_NUM_ROUNDS} rounds, test gain {gains}", ours, flower, 5, "s")
    yield Row(
        "the first time, when the model is compiled", compared("", cold, flower, 5, "s").measured
    )


def _ours(bench: Bench) -> tuple[Usage, float]:
    usage, output = whole(
        [*FEDBEAM, "train", "--rounds", _NUM_ROUNDS, "--out", bench.fresh(), "--json"]
    )
    return usage, json.loads(output)["test"]["gain"]


def _flower(bench: Bench) -> tuple[Usage, float]:
    address, script, ues = free_address(), bench.peer("flower_train"), bench.paper_ues
    server = [*script, "server", address, len(ues), _NUM_ROUNDS, bench.fresh("model.npz")]
    usage, output = whole(server, *([*script, "client", address, path] for path in ues))
    return usage, float(output)
