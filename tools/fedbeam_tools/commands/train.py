"""`fedbeam train`."""

import logging

from fedbeam.settings.commands import TrainSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.progress import round_progress
from fedbeam_tools.tables import show_summary


@command(TrainSettings, show_summary)
def train(settings: TrainSettings) -> Result:
    """Train with a server and its agents on this machine; evaluate and export."""
    from fedbeam.run.train import train as run

    logging.getLogger("fedbeam.wire").setLevel(logging.WARNING)  # Our own UEs joining is no news.
    with round_progress() as on_round:
        return run(settings, on_round)
