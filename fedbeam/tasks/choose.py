"""Chooses the model for some data, and the task for a model."""

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import describe
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.settings.antennas import ArraySettings
from fedbeam.settings.task import ExampleSettings, TaskSettings
from fedbeam.tasks import images
from fedbeam.tasks.codebook import bundle_codebook, choose_codebook
from fedbeam.tasks.task import Task
from fedbeam.tasks.whole_channel import WholeChannelTask

_MODELS = {
    "channel": ("beamspace", "flhb", "mlp"),
    "power": (),
    "image": ("cnn", "dense", "resnet18"),
}


def task_defaults(settings: TaskSettings, shape: DataShape) -> dict[str, object]:
    """Return the defaults that depend on the data, or on other settings."""
    if shape.kind == "image":
        return {"model": "cnn" if shape.row_shape[0] == 1 else "resnet18"}
    return {"train_snr_db": (settings.snr_db,)} if "snr_db" in settings.given() else {}


def choose_model(settings: TaskSettings, shape: DataShape) -> tuple[ModelSpec, dict[str, Array]]:
    """Return what to compile for data of this shape, and the arrays that its bundle must carry."""
    if settings.model not in _MODELS[shape.kind]:
        raise InputError(
            f"--model {settings.model} cannot learn from {describe(shape)}. "
            f"Choose from: {', '.join(_MODELS[shape.kind])}."
        )
    if shape.kind == "image":
        grid = (images.NUM_CLASSES,)
        return ModelSpec(
            model=settings.model, kind="image", input_shape=shape.row_shape, output_grid=grid
        ), {}
    array = shape.conventions.antenna_array(shape.row_shape[-1])
    codebook = choose_codebook(settings, array)
    if settings.label == "direction":
        if not shape.has_direction:
            raise InputError("--label direction needs a 'direction' (radians) for each row.")
        if codebook.family != "angle" or len(codebook.grid) > 1:
            raise InputError("--label direction needs a line array and --codebook angle.")
    spec = ModelSpec(
        model=settings.model,
        kind=shape.kind,
        input_shape=(array.num_antennas, 2),
        output_grid=codebook.grid,
        array=array,
        codebook=codebook.family,
    )
    return spec, {"codebook": codebook.vectors} if codebook.family == "custom" else {}


def data_for(spec: ModelSpec, label: str = "best-beam") -> DataShape:
    """Return what data must be like to train or score a model."""
    row_shape: tuple[int, ...]
    if spec.array:
        conventions, row_shape = ArraySettings.describing(spec.array), (1, spec.array.num_antennas)
    else:
        conventions = ArraySettings.parse({})
        row_shape = spec.output_grid if spec.kind == "power" else spec.input_shape
    return DataShape(
        kind=spec.kind,
        row_shape=row_shape,
        conventions=conventions,
        has_direction=label == "direction",
    )


def open_task(bundle: Bundle, settings: ExampleSettings) -> Task:
    if bundle.manifest.spec.kind == "image":
        return images.ImageTask()
    return WholeChannelTask(bundle_codebook(bundle), settings)
