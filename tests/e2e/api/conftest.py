import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from services import Service


class Optimizer(Service):
    def __init__(self):
        super().__init__(["optimizer", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"])

    def scrape(self, run):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.says(r"Metrics are at (\S+)\n"), timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        return {s.name: s.value for f in families for s in f.samples if s.labels.get("run") == run}


@pytest.fixture(scope="module")
def optimizer():
    service = Optimizer()
    yield service
    service.end()
