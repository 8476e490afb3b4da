"""An optimizer as the child of `fedbeam train`."""

from edge_optimizer.service import serve
from fedbeam.run.processes import Tell, serve_parent
from fedbeam.settings.network import OptimizerSettings


def work(tell: Tell) -> None:
    settings = OptimizerSettings.parse({"listen": "tcp://127.0.0.1:0"})
    serve(settings, lambda addresses: tell("listening", addresses["listen"]))


serve_parent(work)
