import json

import pytest
from services import Service, free_address, until
from support import fedbeam_json

from fedbeam.jobs.operator import Operator
from fedbeam.jobs.submission import submit_job
from fedbeam.settings.commands import SubmitSettings
from fedbeam.settings.network import OperatorSettings


class Site:
    """A job server with its edges and agents, and an operator who reaches it."""

    def __init__(self, folder):
        self.folder, self.address, self._services = folder, free_address(), []
        self.certs = None

    def start(self, *arguments, **options):
        self._services.append(Service([*arguments, "--json"], **options))
        return self._services[-1]

    def serve(self, *flags, **options):
        where = "--listen", self.address, "--out", self.folder / "jobs"
        server = self.start("server", "--jobs", *where, *flags, **options)
        server.says("Listening")
        return server

    @property
    def flags(self):
        return "--server", self.address, *(("--certs", self.certs) if self.certs else ())

    @property
    def operator(self):
        return Operator(OperatorSettings.parse({"server": self.address, "certs": self.certs}))

    def await_ues(self, count):
        until(lambda: sum(each.num_ues for each in self.operator.holdings()) == count, "UEs")

    def job(self, verb, *arguments, status=0):
        return fedbeam_json("job", verb, *self.flags, *arguments, status=status)

    def submit(self, **settings):
        """Submit from this process, and return the job's id."""
        usual = {"server": self.address, "certs": self.certs, "report": False}
        return submit_job(SubmitSettings.parse(usual | settings)).id

    def state(self, job_id):
        return next(job for job in self.operator.jobs() if job.id == job_id)

    def outcome(self, job_id):
        until(lambda: self.state(job_id).state not in ("queued", "running"), "the job's end")
        return self.state(job_id)

    def summary(self, job_id, run=1):
        assert self.outcome(job_id).state == "done", self.state(job_id).reason
        return json.loads((self.folder / "jobs" / job_id / f"run-{run}/summary.json").read_text())

    def end(self):
        logs = [service.log for service in self._services]
        for service in self._services:
            service.end()
        print(*logs, sep="\n---\n")
        assert not [log for log in logs if "Traceback" in log]


@pytest.fixture
def site(tmp_path):
    yield (site := Site(tmp_path))
    site.end()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    yield (site := Site(tmp_path_factory.mktemp("site")))
    site.end()
