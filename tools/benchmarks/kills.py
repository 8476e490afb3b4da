"""`kill -9` for every kind of process, mid-round and mid-checkpoint. Each is started again."""

import itertools
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.deployment import three_tiers
from benchmarks.measure import last_round, running, start, wait_for_round
from fedbeam.run import checkpoint

_KINDS = ("cloud mid-checkpoint", "agent", "edge", "optimizer", "cloud")


def rows(bench: Bench) -> Iterator[Row]:
    # A model of this size takes long enough to save for a kill to land in the middle.
    deployment = three_tiers(bench, "--model", "mlp", "--server-optimizer", "sgd")
    out, names, rng = deployment.out, list(deployment.commands), random.Random(0)
    num_kills, num_mid_checkpoint, num_lost, stalls_s = 5 if bench.quick else 50, 0, 0, []
    with running(*deployment.commands.values()) as processes:
        wait_for_round(out, 20)
        for kind in itertools.islice(itertools.cycle(_KINDS), num_kills):
            victim = names.index(rng.choice([n for n in names if n.startswith(kind.split()[0])]))
            time.sleep(rng.uniform(0, 0.5))
            newest = checkpoint.stored(out / "checkpoints")[0]
            while "mid" in kind and not _is_being_saved(out, processes[victim].pid):
                pass
            processes[victim].kill()
            processes[victim].wait()
            if names[victim] == "cloud":
                num_mid_checkpoint += _is_being_saved(out, processes[victim].pid)
                num_lost += not _is_whole_since(out, newest)
            killed_at, reached = time.monotonic(), last_round(out)
            processes[victim] = start(deployment.commands[names[victim]])
            wait_for_round(out, reached + 10)  # Raises if the run hangs.
            stalls_s.append(time.monotonic() - killed_at)
            _wait_for_everyone(out)
        num_dead = sum(process.poll() is not None for process in processes)
    logged = [json.loads(line)["round"] for line in _lines(out)]
    yield Row(
        f"{num_kills} kills, {num_mid_checkpoint} of them with a checkpoint half written",
        f"no hang; ten more rounds within {max(stalls_s):.1f} s; {num_lost} checkpoints lost; "
        f"{num_dead} other processes ended",
        "no hang, none lost",
        num_lost == num_dead == 0 and logged == list(range(1, len(logged) + 1)),
    )


def _is_being_saved(out: Path, pid: int) -> bool:
    return any((out / "checkpoints").glob(f".round-*.{pid}.partial"))


def _is_whole_since(out: Path, earlier: Path) -> bool:
    """Whether the newest checkpoint loads, and is no older than one seen before the kill."""
    newest, loaded = (
        checkpoint.stored(out / "checkpoints")[0],
        checkpoint.load_latest(out / "checkpoints"),
    )
    is_newest = loaded is not None and newest.stem.endswith(
        f"{loaded.progress.history.num_rounds:010d}"
    )
    return is_newest and newest >= earlier


def _wait_for_everyone(out: Path) -> None:
    give_up_at = time.monotonic() + 120
    while json.loads(_lines(out)[-1])["connected"] < 6:
        if time.monotonic() > give_up_at:
            raise TimeoutError("A UE has not come back.")
        time.sleep(0.2)


def _lines(out: Path) -> list[str]:
    return (out / "rounds.jsonl").read_text().split("\n")[:-1]
