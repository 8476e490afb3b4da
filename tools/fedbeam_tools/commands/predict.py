"""`fedbeam predict`."""

from pathlib import Path

import click
from pydantic import Field

from fedbeam.settings.reading import ReadSettings
from fedbeam_tools.command import Result, command


class PredictSettings(ReadSettings):
    """Prediction"""

    model: Path = Field(description="A model.onnx, or the run folder that holds one.")
    data: Path = Field(description="The rows to predict for.")


def _show(result: Result) -> None:
    click.echo("\n".join(map(str, result["beams"])))


@command(PredictSettings, _show, positional=("model", "data"))
def predict(settings: PredictSettings) -> Result:
    """Print the best beam of each row, or -1 for a row with no signal."""
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.data.fit import fitted
    from fedbeam.data.reading import read_dataset
    from fedbeam.tasks.choose import data_for

    predictor = BeamPredictor(settings.model)
    wanted = data_for(predictor.spec)
    rows = fitted(read_dataset(settings.data, settings, expect=wanted), wanted, str(predictor.path))
    return {"beams": predictor.predict(rows.values).tolist()}
