"""Checks a submission. The server opens no path and runs no code that a submission names."""

import time
from typing import Any, get_args

import numpy as np

from bs_server.jobs.store import Job
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.verify import check_bundle
from fedbeam.errors import FedbeamError, InputError
from fedbeam.learning.model import Model
from fedbeam.run.planning import implied_settings, resolve
from fedbeam.settings.commands import JOB_KEYS, RunSettings, SharedSettings
from fedbeam.settings.config import read_json_settings
from fedbeam.settings.network import RepeatSettings
from fedbeam.settings.task import CUSTOM, ModelName
from fedbeam.settings.training import PLUGIN_KEYS, UeSettings
from fedbeam.tasks.choose import data_for

# As under `train`. A job that has lost its UEs must not hold the others up for ever.
_PATIENCE_S = 60.0
_CHECK_EVERY_S = 3600.0


def admit(owner: str, packed: bytes, settings_json: str, epsilon: float | None = None) -> Job:
    """Return the job, as yet without an id, or say what is wrong. `epsilon` is the server's own."""
    given = _read_settings(settings_json)
    repeat = RepeatSettings.parse(
        {k: given.pop(k) for k in RepeatSettings.model_fields & given.keys()}
    )
    check_every_s = repeat.check_every_s or _CHECK_EVERY_S * repeat.on_decay
    if check_every_s and (epsilon or given.get("epsilon")):
        raise InputError(
            "Under --epsilon UEs give no scores between runs, so a model cannot be checked. In "
            "place of --check-every-s and --on-decay, repeat the job with --every-s."
        )
    # Here a plug-in can only be a name. `RunSettings` would also take a path, and run that file.
    SharedSettings.parse({key: given[key] for key in given.keys() & PLUGIN_KEYS})
    try:
        check_bundle(packed)
    except FedbeamError as error:
        raise InputError(str(error)) from None
    bundle = Bundle.from_bytes(packed)
    if (spec := bundle.manifest.spec).model not in get_args(ModelName):  # It could be a path.
        raise InputError(f"The model bundle names the unknown model {spec.model!r:.80}.")
    implied = implied_settings(spec) | data_for(spec).conventions.stated()
    settings = RunSettings.parse(
        {"patience_s": _PATIENCE_S, "plain_updates": False} | given | implied
    )
    settings = resolve(settings, data_for(spec, settings.label))
    _check_can_start(bundle, settings)
    return Job(
        owner=owner,
        model=spec.model,
        is_custom=CUSTOM in (spec.model, bundle.manifest.objective),
        settings=settings.model_dump(mode="json", exclude_unset=True),
        submitted_at=(now := time.time()),
        due_at=now,
        rounds=settings.rounds,
        repeat=repeat.repeat,
        every_s=repeat.every_s,
        canary_share=repeat.canary or 0.0,
        check_every_s=check_every_s,
        max_drop=repeat.max_drop,
        on_decay=repeat.on_decay,
    )


def _read_settings(settings_json: str) -> dict[str, Any]:
    given = read_json_settings(settings_json)
    if foreign := sorted(given.keys() - JOB_KEYS):
        raise InputError(
            f"{foreign[0]!r:.80} is not a setting of a job. The bundle decides the model, and the "
            "server its files and addresses."
        )
    return {key: value for key, value in given.items() if value is not None}


def _check_can_start(bundle: Bundle, settings: RunSettings) -> None:
    try:
        Model(bundle, UeSettings.of(settings))  # This does not load the graphs.
        is_finite = np.isfinite(bundle.first_parameters(settings.seed)).all()
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"The model bundle cannot be trained: {error}") from None
    if not is_finite:
        raise InputError("The model bundle's first parameters are not finite.")
