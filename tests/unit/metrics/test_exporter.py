import re

from job_cell import Cell
from prometheus_client import generate_latest
from support import ROOT
from toy_federation import Network, toy_root, toy_ues

from bs_server.fleet.fleet import Fleet
from bs_server.jobs.metrics import export_jobs
from edge_optimizer.requests import RequestHandler
from edge_optimizer.runs import Runs
from fedbeam.metrics.exporter import MAX_LABELLED_RUNS, OTHER_RUNS, Exporter
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport


def between_rounds(**counts):
    return RoundReport(
        accuracy=None, costs=Costs(), hyperparameters=Hyperparameters(1, 1), num_rounds=0, **counts
    )


def test_a_servers_totals_cover_rounds_and_what_lies_between(reports):
    exporter = Exporter()
    run = exporter.add_run("site", measured_costs=True)
    run.record(between_rounds(downlink_bytes=70_000))
    for report in reports[:4]:
        run.record(report)
    run.record(between_rounds(uplink_bytes=5, num_rejected=1))
    run.set_connected(39)

    def value(name, **labels):
        return exporter.registry.get_sample_value(f"fedbeam_{name}", {"run": "site"} | labels)

    assert (value("uplink_bytes_total"), value("downlink_bytes_total")) == (4011, 82_000)
    assert (value("rounds_total"), value("round_seconds_total")) == (4, 2)
    assert (value("ues_connected"), value("ues_late_total")) == (39, 2)
    assert (value("ues_rejected_total"), value("data_bytes")) == (1, 10**6)
    assert (value("participants"), value("local_steps"), value("edge_rounds")) == (20, 25, 2)
    assert (value("accuracy"), value("run_info", costs="measured")) == (reports[3].accuracy, 1)


def test_labels_stay_bounded_and_no_round_is_lost(reports):
    exporter = Exporter()
    for number in range(500):
        exporter.add_run(f"run {number}").record(reports[0])
    rounds = next(metric for metric in exporter.collect() if metric.name == "fedbeam_rounds")

    assert len(rounds.samples) == MAX_LABELLED_RUNS + 1
    assert sum(sample.value for sample in rounds.samples) == 500


def test_any_name_becomes_a_short_label_of_its_own():
    exporter = Exporter()
    names = ["a", "a", "", "bad\udc80\n", OTHER_RUNS, "x" * 999]
    labels = [exporter.add_run(name).label for name in names]

    assert labels == ["a", "a#2", "run", "bad??", f"{OTHER_RUNS}#2", "x" * 128]
    assert b'run="bad??"' in generate_latest(exporter.registry)


def test_the_manual_lists_exactly_the_metrics_that_are_served(reports, tmp_path):
    exporter = Exporter(certificate_expiries=lambda: {"own": 1.0})
    RequestHandler(Runs(exporter, 1, 1), exporter.registry)
    (run := exporter.add_run("a")).record(reports[0])
    run.set_expected(40)
    (fleet := Fleet(Network())).watch(toy_root(toy_ues(1)), tmp_path, is_root=True)
    fleet.export_to(exporter)
    cell = Cell(tmp_path)
    export_jobs(cell.store, cell.deployment, cell.scheduler, exporter)
    served = {sample.name for metric in exporter.registry.collect() for sample in metric.samples}
    listed = re.findall(r"`(fedbeam_\w+)", (ROOT / "docs/monitoring.md").read_text())

    assert set(listed) == {name for name in served if not name.endswith("_created")}
    for file in ("prometheus/alerts.yml", "grafana/dashboards/fedbeam.json"):
        assert set(re.findall(r"fedbeam_\w+", (ROOT / "deploy" / file).read_text())) <= served
