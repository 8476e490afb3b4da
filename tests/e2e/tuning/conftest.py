import signal
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import FEDBEAM


class Optimizer:
    """`fedbeam optimizer` as a process, on free ports unless told otherwise."""

    def __init__(self, log, *flags, listen="tcp://127.0.0.1:0"):
        command = ["optimizer", "--listen", listen, "--metrics", "127.0.0.1:0", *map(str, flags)]
        self.process = subprocess.Popen([*FEDBEAM, *command], stderr=subprocess.PIPE, text=True)
        log.append(self.process)
        lines = [self.process.stderr.readline() for _ in range(2)]
        assert "Listening" in lines[1], lines
        self.metrics_url, self.endpoint = (line.split()[-1] for line in lines)

    def text(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.metrics_url, timeout=30) as response:
            return response.read().decode()

    def scrape(self, run):
        families = text_string_to_metric_families(self.text())
        samples = [sample for family in families for sample in family.samples]
        return {sample.name: sample.value for sample in samples if sample.labels.get("run") == run}

    def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.communicate(timeout=30)[1]


@pytest.fixture(scope="module")
def start_optimizer():
    processes = []
    yield lambda *flags, **options: Optimizer(processes, *flags, **options)
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


@pytest.fixture(scope="module")
def optimizer(start_optimizer):
    return start_optimizer()
