"""The commands for models and finished runs: predict, evaluate, export, compile and report."""

import logging
from pathlib import Path

import click
from pydantic import Field

from fedbeam.plurals import counted
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.results import (
    CompileSettings,
    EvaluateSettings,
    ExportSettings,
    ReportSettings,
)
from fedbeam_tools.command import Result, command
from fedbeam_tools.tables import show_results, show_scores

logger = logging.getLogger("fedbeam.predict")


class PredictSettings(ReadSettings):
    """Prediction"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    data: Path = Field(description="Channels, or the powers of the probes or of all beams.")


def _show_predict(result: Result) -> None:
    click.echo("\n".join("none" if beam is None else str(beam) for beam in result["beams"]))


@command(PredictSettings, _show_predict, positional=("model", "data"))
def predict(settings: PredictSettings) -> Result:
    """Print the best beam of each row, by the training data's name for it.

    A row with no signal gets -1, or "none" if the beams have negative angles for names.
    """
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.evaluation.exported import read_for

    predictor = BeamPredictor(settings.model)
    rows = read_for(predictor, settings.data, settings, also_uses=())
    if not predictor.beam_names and rows.beam_names and rows.beam_names[0] != "0":
        logger.info("The model has no names for its beams, so it counts them from 0.")
    no_signal = None if any(name.startswith("-") for name in predictor.beam_names or ()) else -1
    return {"beams": [no_signal if b is None else b for b in predictor.predict_names(rows)]}


def _show_evaluate(result: Result) -> None:
    click.echo(f"{result['model']} on {result['data']}")
    show_results(result)
    if not result["reference_rows"]:
        click.echo("\nFor nearest neighbours and the most frequent beam, give a --reference file.")


@command(EvaluateSettings, _show_evaluate, positional=("model", "data"))
def evaluate(settings: EvaluateSettings) -> Result:
    """Score a model beside the baselines. Noise and hardware default to those of its training."""
    from fedbeam.evaluation.evaluate import evaluate as run

    return run(settings)


def _show_export(result: Result) -> None:
    click.echo(
        f"Wrote {result['out']}: {result['weights']} weights, "
        f"batch size {result['batch_size'] or 'free'}, {result['exported_bytes']:,} bytes "
        f"(the original has {result['original_bytes']:,})."
    )
    if accuracy := result["accuracy"]:
        rows = counted(accuracy["original"]["rows"], "test row")
        click.echo(f"\nOn {rows}: {accuracy['split']}.")
        click.echo(f"Noise: {accuracy['noise']}.")
        show_scores({name: accuracy[name] for name in ("original", "exported", "change")})
    else:
        click.echo("\nAccuracy was NOT measured. Give --data to see what this form loses.")
    verdicts = result["mobile_usability"]
    click.echo("\nWould an accelerator help? onnxruntime's mobile usability check says:")
    click.echo(f"  {', '.join(f'{name}: {verdict}' for name, verdict in verdicts.items())}")
    if set(verdicts.values()) == {"NO"}:
        click.echo("  Run the model on the CPU, which is onnxruntime's default.")


@command(ExportSettings, _show_export, positional=("model",))
def export(settings: ExportSettings) -> Result:
    """Write a model with 8-bit weights or a fixed batch size, and report what accuracy it loses."""
    from fedbeam.run.export import export as run

    return run(settings)


def _show_compile(result: Result) -> None:
    click.echo(
        f"Wrote {result['out']}: the {result['model']} model for {result['data']}, with "
        f"{result['parameters']:,} parameters to train, in {result['bundle_bytes']:,} bytes."
    )


@command(CompileSettings, _show_compile)
def compile(settings: CompileSettings) -> Result:
    """Compile a model to a bundle, which --bundle then trains with no torch."""
    from fedbeam.run.planning import write_bundle

    return write_bundle(settings)


@command(ReportSettings, lambda result: click.echo(f"Wrote {result['report']}"), ["runs"])
def report(settings: ReportSettings) -> Result:
    """Draw a run's report.html again, even if the run is unfinished; or compare several runs."""
    from fedbeam.report.writing import make_report

    return make_report(settings)
