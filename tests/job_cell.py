"""A job server's decisions with no sockets: a fake clock, and runs and checks that are scripted."""

import itertools
import json
import os
from collections import Counter
from contextlib import nullcontext

from toy_federation import BUNDLE

from bs_server.jobs.checks import Monitor
from bs_server.jobs.decay import Score
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.outcome import RunOutcome
from bs_server.jobs.scheduler import Scheduler
from bs_server.jobs.store import Job, JobStore, Setback
from fedbeam.jobs.calls import Call, Fleet, UeProfile
from fedbeam.settings.commands import RunSettings
from fedbeam.tasks.choose import data_for

SHAPE = data_for(BUNDLE.manifest.spec)
UE = UeProfile(SHAPE, frozenset({"alice"}))
TEAMS = [(f"a{n}", f"b{n}", f"c{n}") for n in range(4)]
REJECT = object()
"""In a script, a run whose model is worse than the one before."""


class Cell:
    """Stands in for the clock, the waiting clients and the runner."""

    def __init__(self, folder):
        self.folder, self.now, self.fleet = folder, 1000.0, Fleet({UE: 4})
        self.script = []
        """What the coming attempts do after their first round: an error, a function, or REJECT."""
        self.scores = {}
        """For each model that has new rows, the two scores that its check gives."""
        self.attempts, self.test_score = [], 0.78
        self._tickets = itertools.count()
        self.restart()

    def restart(self):
        self.store, clock = JobStore(self.folder), lambda: self.now
        self.deployment = Deployment(self.store, clock)
        self.scheduler = Scheduler(self.store, self.deployment, self, self, clock)
        self._monitor = Monitor(self.store, self.deployment, self, self, clock)

    def submit(self, owner="alice", repeat=1, every_s=0, **settings):
        self.now += 0.001
        own = {key: settings.pop(key) for key in Job.model_fields.keys() & settings.keys()}
        job = Job(
            **{"owner": owner, "model": "mlp", "is_custom": False, "rounds": 9, "repeat": repeat},
            **{"submitted_at": self.now, "due_at": self.now, "every_s": every_s},
            settings={"patience_s": 60} | settings,
            **own,
        )
        return self.store.add(job, BUNDLE.to_bytes()).id

    def wait(self, seconds=1, step_s=1):
        for _ in range(round(seconds / step_s)):
            self._monitor.step()
            self.scheduler.step()
            self.now += step_s

    def change(self, action, job, *arguments):
        self.store.amend(job, **getattr(self.deployment, action)(self.store[job], *arguments))

    def held_by(self, name="a0", submitter="alice"):
        """Return the models that a UE should hold, with its submitter's first."""
        releases = self.deployment.releases.for_ue(name, SHAPE, frozenset({submitter}))
        return [each.model for each in releases]

    def ran(self, key):
        return [attempt[key] for attempt in self.attempts]

    # As the waiting clients

    @property
    def new_rows(self):
        return Counter(self.scores.keys())

    def num_edges(self, call):
        return 0

    def calling(self, call, supervise):
        self.call, self.supervise = call, supervise
        return nullcontext()

    # As the runner

    def plan(self, job):
        call = Call(str(next(self._tickets)), job.id, job.owner, SHAPE, job.runs + 1)
        return call, RunSettings.parse(job.settings)

    def run(self, job, call, settings, on_round):
        attempt = {"job": job.id, "at": self.now, "ues": settings.ues, "start": job.accepted_run}
        self.attempts.append(attempt)
        (path := self.store.run_path(job, call.run)).mkdir(exist_ok=True)
        on_round({"round": 1})
        if isinstance(event := self.script.pop(0) if self.script else None, Exception):
            raise event
        if callable(event):
            event(on_round)
        self.supervise()
        (path / "summary.json").write_text(json.dumps({"accepted": event is not REJECT}))
        os.utime(path / "summary.json", (self.now, self.now))
        if event is REJECT:
            return Setback(run=call.run, new=self.test_score, standing=0.78)
        tested = {"a0": Score(self.test_score, 100)}
        (outcome := RunOutcome(ticket=call.ticket, teams=TEAMS, tested=tested)).write(path)
        return outcome

    def check(self, job, run):
        return self.scores.pop((job.id, run))
