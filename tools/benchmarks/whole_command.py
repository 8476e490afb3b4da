"""`fedbeam train` from start to end, beside Flower with torch clients on the same work."""

import json
import os
from collections.abc import Iterator
from unittest import mock

from benchmarks.bench import Bench, Row, compared
from benchmarks.measure import FEDBEAM, Usage, free_address, median_usage, whole

_NUM_ROUNDS = 100


def rows(bench: Bench) -> Iterator[Row]:
    colds, pairs = [], []
    for _ in bench.repeats:
        with mock.patch.dict(os.environ, FEDBEAM_CACHE=str(bench.fresh("cache"))):
            colds.append(_ours(bench)[0])
            pairs.append((_ours(bench), _flower(bench)))
    ours, flower = (median_usage([usage for usage, _ in side]) for side in zip(*pairs, strict=True))
    gains = " against ".join(f"{gain:.3f}" for _, gain in pairs[0])
    yield Row(
        f"the default command for {_NUM_ROUNDS} rounds, against Flower with torch clients",
        f"{compared(ours, flower, 's')}; test gain {gains}",
        "5 times",
        flower.wall_s >= 5 * ours.wall_s,
    )
    cold = median_usage(colds)
    case = "the same on the first run, which compiles the model"
    yield Row(case, compared(cold, flower, "s"), "2 times", flower.wall_s >= 2 * cold.wall_s)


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
