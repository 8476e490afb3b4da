"""A fleet's year, compressed: one job repeats 100 times while all that may go wrong does.

A run stands for 3.65 days, and most certificates last two minutes. Nothing is ever repaired: the
operator submits the job, hands out tokens, and revokes one UE.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

import fedbeam as library
from benchmarks.bench import Bench, Row
from benchmarks.measure import cpu_s, fedbeam
from benchmarks.year_fleet import Fleet, Machine

_PATIENCE_S = 300.0
_NEW_ROWS_EVERY_DAYS = 30
# No process is killed from the first of these spans to the last, since that would hide a leak.
_EARLY_DAYS, _LATE_DAYS = (130, 175), (285, 330)
_STEADY = "ca", "cloud", "edge", "ue0"
# For each, its unit, and the growth that is allowed: a share, or else an amount.
_FLAT = {"memory": ("MB", 0.05, 0), "handles": ("files and threads", 0, 4), "disk": ("kB", 0.05, 8)}


class Year:
    """Plays the events, and all along watches the job, the UEs' models and what each machine uses.

    Attributes:
        job: as its `job.json` last was.
        made_in: the first run that has made each model, by the bytes of its file.
        held: the run whose model each UE has deployed.
        losses: each time that a finished run or a deployed model was lost.
    """

    def __init__(self, bench: Bench, fleet: Fleet) -> None:
        self._bench, self.fleet, self.num_runs = bench, fleet, 25 if bench.quick else 100
        self.job: dict[str, Any] = {"runs": 0}
        self.made_in, self.held, self.losses = dict[bytes, int](), dict[str, int](), set[str]()
        self.counts, self.gains = Counter[str](), list[float]()
        self.usage = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
        self._rows_added_on = self._measured_on = 0.0

    @property
    def day(self) -> float:
        return float(365 * self.job["runs"] / self.num_runs)

    def play(self) -> None:
        fleet = self.fleet
        self._submit()
        for day, name in ((15, "ue1"), (30, "cloud"), (45, "edge"), (55, "ca")):
            self._kill(day, name)
        self._wait_for_day(65)
        fleet.add_ue("ue3")
        self._kill(80, *fleet.machines)  # A power cut.
        self._switch_off(95, "ue1")
        self._fill_disk(110, "ca")
        self._wait_for_day(135)
        fleet.add_ue("ue4")
        self._change_site(185)
        self._switch_off(190, "ue2")  # No earlier, since only a whole team can report the decay.
        self._return_late(210, "ue2")
        self._fill_disk(215, "cloud")
        self._fill_disk(230, "ue0")
        self._return_expired(245, "ue1")
        self._revoke(255, "ue3")
        self._kill(335, "cloud")
        self._switch_off(345, "ue4")
        self._switch_on(365, "ue4")
        self._wait(lambda: set(self._held_by_present()) == {self._deployed_run()}, "the last model")
        self.gains.append(self._gain())

    # Events

    def _submit(self) -> None:
        for number in range(3):
            self.fleet.add_ue(f"ue{number}")
        sample = self.fleet.site.draw(self._bench.fresh("sample.npz"))
        job = "--data", sample, "--model", "mlp", "--rounds", 20, "--no-report"
        checks = "--repeat", self.num_runs, "--every-s", 2, "--check-every-s", 0.5
        made = fedbeam("job", "submit", *job, *checks, *self.fleet.as_operator)
        self._folder: Path = self.fleet.jobs / made["job"]

    def _kill(self, day: float, *names: str) -> None:
        """Strike in the middle of a run."""
        self._wait_for_day(day)
        self._wait(lambda: self.job["last_round"] or self.day == 365, "a round")
        for name in names:
            self.fleet[name].kill()
        self.counts["kills"] += len(names)

    def _switch_off(self, day: float, name: str) -> None:
        self._wait_for_day(day)
        self.fleet[name].is_on = False
        self.fleet[name].kill()

    def _switch_on(self, day: float, name: str) -> None:
        self._wait_for_day(day)
        self.fleet[name].is_on = True

    def _return_late(self, day: float, name: str) -> None:
        self._switch_on(day, name)
        self.counts["runs behind"] = self._deployed_run() - self.held[name]
        self._wait(lambda: self.held[name] >= self._deployed_run(), f"the model of {name}")

    def _fill_disk(self, day: float, name: str) -> None:
        """The disk stays full until a write has failed, and for five seconds more."""
        self._wait_for_day(day)
        machine = self.fleet[name]

        def is_full_since(condition: Callable[[], bool]) -> bool:
            machine.fill_disk()  # Whatever the process deletes must not make room.
            return condition()

        self._wait(lambda: is_full_since(lambda: machine.count_logged("No space") > 0), "a write")
        free_at = time.monotonic() + 5
        self._wait(lambda: is_full_since(lambda: time.monotonic() > free_at), "five seconds")
        machine.free_disk()
        self.counts["full disks"] += 1

    def _change_site(self, day: float) -> None:
        self._wait_for_day(day)
        self.counts["false alarms"] = self.job["num_decays"]
        self.gains.append(self._gain())
        self.fleet.site.area, self._rows_added_on = 1, self.day
        self.gains.append(self._gain())
        self._wait(lambda: self.job["last_round"], "a round")  # This run will not use the rows.
        for folder in self.fleet.data.values():
            self.fleet.site.add_rows(folder, replaces_all=True)

    def _return_expired(self, day: float, name: str) -> None:
        """A UE that was off for longer than its certificate lasts needs a new token."""
        ue = self.fleet[name]
        self._wait(lambda: self.day >= day and time.time() > ue.certificate.expires_at, "expiry")
        ue.start()
        self._expect_refusal(name, "has expired")
        self.fleet.enrol(name, ue.disk / "certs")
        ue.is_on = True

    def _revoke(self, day: float, name: str) -> None:
        self._wait_for_day(day)
        self.fleet[name].is_on = False
        self.fleet.certs("revoke", name)
        self._expect_refusal(name, "is revoked")

    def _expect_refusal(self, name: str, words: str) -> None:
        ue, process = self.fleet[name], self.fleet[name].process
        self._wait(lambda: ue.process is None, f"the refusal of {name}")
        self.counts["refused"] += bool(process and process.poll() == 2 and ue.count_logged(words))

    # Watching

    def _wait_for_day(self, day: float) -> None:
        self._wait(lambda: self.day >= day, f"day {day}")

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        """Raises TimeoutError if neither that nor the end of a run comes for five minutes."""
        seen_on, seen_at = -1.0, 0.0
        while True:
            self._watch()
            if condition():
                return
            if self.day != seen_on:
                seen_on, seen_at = self.day, time.monotonic()
            if time.monotonic() > seen_at + _PATIENCE_S or self.job["state"] == "failed":
                logs = (f"\n{m.log.name}:\n{m.log.read_text()[-1500:]}" for m in self._present())
                raise TimeoutError(f"On day {self.day:.0f}, {what} never came.{''.join(logs)}")
            time.sleep(0.1)

    def _watch(self) -> None:
        for machine in self.fleet.machines.values():
            machine.tend()
        # The UEs come first: the server has stored a model before any of them has it.
        models = {name: self._model_of(name) for name in self.fleet.data}
        self._watch_job()
        for name, model in models.items():
            run = 0 if model is None else self.made_in.get(model, -1)
            if run < self.held.get(name, 0):
                self.losses.add(f"{name} lost the model of run {self.held.get(name, 0)}")
            self.held[name] = run
        if self.job["last_round"] and self.day >= self._rows_added_on + _NEW_ROWS_EVERY_DAYS:
            self._rows_added_on = self.day
            for folder in self.fleet.data.values():
                self.fleet.site.add_rows(folder)
        if self.day > self._measured_on and _EARLY_DAYS[0] <= self.day <= _LATE_DAYS[1]:
            self._measured_on = self.day
            for name in _STEADY:
                for kind, amount in self.fleet[name].usage().items():
                    self.usage[kind, name].append((self.day, amount))

    def _watch_job(self) -> None:
        before, self.job = self.job, json.loads((self._folder / "job.json").read_bytes())
        if self.job["runs"] < before["runs"]:
            self.losses.add(f"the server forgot run {before['runs']}")
        for run in range(before["runs"] + 1, self.job["runs"] + 1):
            self.made_in.setdefault(self._model_of_run(run), run)

    def _model_of_run(self, run: int) -> bytes:
        return (self._folder / f"run-{run}" / "model.onnx").read_bytes()

    def _model_path(self, name: str) -> Path:
        return self.fleet[name].disk / "out" / "model.onnx"

    def _model_of(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._model_path(name).read_bytes()
        return None

    def _deployed_run(self) -> int:
        return self.made_in[self._model_of_run(self.job["accepted_run"])]

    def _present(self) -> list[Machine]:
        return [machine for machine in self.fleet.machines.values() if machine.is_on]

    def _held_by_present(self) -> list[int]:
        return [run for name, run in self.held.items() if self.fleet[name].is_on]

    def _gain(self) -> float:
        """Return the gain of the model that a UE holds, on new rows of the site as it is now."""
        channels = np.load(self.fleet.site.draw(self._bench.fresh("new.npz"), 5))["h"]
        predictor = library.BeamPredictor(self._model_path("ue0"))
        assert predictor.codebook is not None
        powers = np.abs(channels @ predictor.codebook.conj().T) ** 2
        chosen = np.take_along_axis(powers, predictor.predict(channels)[:, None], axis=1)
        return float(np.mean(chosen[:, 0] / powers.max(axis=1)))


def rows(bench: Bench) -> Iterator[Row]:
    began_at, cpu_before_s = time.monotonic(), cpu_s()
    with ExitStack() as cleanup:
        year = Year(bench, Fleet(bench, cleanup))
        year.play()
        yield from _survival(year)
        yield from _flatness(year)
    minutes = (time.monotonic() - began_at) / 60, (cpu_s() - cpu_before_s) / 60
    yield Row("the whole year", "{:.1f} minutes; {:.1f} of processor time".format(*minutes))


def _survival(year: Year) -> Iterator[Row]:
    job, counts, machines = year.job, year.counts, year.fleet.machines
    num_crashes = sum(len(m.crashes) + m.count_logged("Traceback") for m in machines.values())
    yield Row(
        f"{counts['kills']} kills and {counts['full disks']} full disks, with no repair",
        f"{job['runs']} runs, {job['state']}; {num_crashes} other exits or tracebacks",
        f"{year.num_runs} runs, done; none",
        (job["runs"], job["state"], num_crashes) == (year.num_runs, "done", 0),
    )
    num_renewals = machines["ca"].count_logged("Renewed")
    num_lapses = sum(machines[name].count_logged("has expired") for name in ("cloud", "edge"))
    yield Row(
        "certificates",
        f"{machines['ca'].count_logged('Enrolled')} enrolments, {num_renewals} renewals, "
        f"{num_lapses} lapses in use; {counts['refused']} of 2 expired or revoked UEs refused",
        "no lapse; both refused",
        num_renewals > 0 and (num_lapses, counts["refused"]) == (0, 2),
    )
    yield Row(
        f"{len(year.made_in)} models, watched on every UE ten times a second",
        f"{'; '.join(sorted(year.losses)) or 'none lost'}; every UE ends with the last, "
        f"also one that came back {counts['runs behind']} runs behind",
        "none lost, damaged or replaced by an older one",
        not year.losses and counts["runs behind"] > 0,
    )
    before, changed, after = year.gains
    yield Row(
        "the site changes: a UE's gain on new rows before, right after, and at the year's end",
        f"{before:.3f}, {changed:.3f}, {after:.3f}; decay was reported "
        f"{counts['false alarms']} times before, and {job['num_decays']} times in all",
        "decay is reported only afterwards; back within 0.02",
        counts["false alarms"] == 0 < job["num_decays"] and after > before - 0.02 > changed,
    )


def _flatness(year: Year) -> Iterator[Row]:
    """Use rises and falls within each run. Only what is never given back raises its lowest."""
    for kind, (unit, share, amount) in _FLAT.items():
        lowest = {
            name: [
                min(v for day, v in year.usage[kind, name] if first <= day <= last)
                for first, last in (_EARLY_DAYS, _LATE_DAYS)
            ]
            for name in _STEADY
        }
        yield Row(
            "lowest {} in {}, days {}-{} and {}-{}".format(kind, unit, *_EARLY_DAYS, *_LATE_DAYS),
            "; ".join(f"{name} {early:.1f}, {late:.1f}" for name, (early, late) in lowest.items()),
            "growth within "
            + " or ".join([f"{share:.0%}"] * bool(share) + [f"{amount}"] * bool(amount)),
            all(late - early <= max(share * early, amount) for early, late in lowest.values()),
        )
