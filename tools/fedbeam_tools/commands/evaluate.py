"""`fedbeam evaluate`."""

import click

from fedbeam.settings.results import EvaluateSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.tables import show_results


def _show(result: Result) -> None:
    click.echo(f"{result['model']} on {result['data']}")
    show_results(result)
    if not result["reference_rows"]:
        click.echo("\nFor nearest neighbours and the most frequent beam, give a --reference file.")


@command(EvaluateSettings, _show, positional=("model", "data"))
def evaluate(settings: EvaluateSettings) -> Result:
    """Score a model beside the baselines. Noise and hardware default to those of its training."""
    from fedbeam.evaluation.evaluate import evaluate as run

    return run(settings)
