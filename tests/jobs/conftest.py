import pytest
from services import Service, free_address, until
from support import fedbeam, fedbeam_json

from fedbeam.settings.jobs import OperatorSettings
from fedbeam.wire.jobs.operator import Operator


class Site:
    """A job server with its edges and agents, and the `fedbeam job` commands that reach it."""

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

    def submit(self, *flags):
        return fedbeam("job", "submit", *self.flags, *flags).stdout.strip()

    def state(self, job_id):
        return next(job for job in self.operator.jobs() if job.id == job_id)

    def outcome(self, job_id):
        until(lambda: self.state(job_id).state not in ("queued", "running"), "the job's end")
        return self.state(job_id)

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


@pytest.fixture(scope="session")
def ues(small_cell):
    return sorted((small_cell.parent / "ues").glob("*.npz"))
