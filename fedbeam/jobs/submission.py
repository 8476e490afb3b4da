"""Makes a job on the operator's machine, where alone files are read and torch is needed."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import replace

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import describe, fits
from fedbeam.data.reading import read_dataset
from fedbeam.errors import InputError
from fedbeam.jobs.operator import NoLinkError, Operator
from fedbeam.run.bundles import read_bundle
from fedbeam.run.planning import prepare_bundle, resolve
from fedbeam.settings.commands import JOB_KEYS, SubmitSettings
from fedbeam.settings.network import LOCAL_SUBMITTER
from fedbeam.tasks.choose import check_model, data_for
from fedbeam.wire.limits import LONGEST_WAIT_S
from fedbeam.wire.serialization import read_shape
from fedbeam.wire.v1 import jobs_pb2 as pb

logger = logging.getLogger(__name__)

_POLL_S = 0.2


def submit_job(settings: SubmitSettings) -> pb.Job:
    operator = Operator(settings)
    _await_server(operator)  # A wrong address or certificate shows before the compiler runs.
    shape = _shape_for(settings, operator)
    settings = resolve(settings, shape)
    bundle = prepare_bundle(settings, shape)
    given = settings.model_dump(mode="json", include=JOB_KEYS, exclude_unset=True)
    job = operator.submit(bundle.to_bytes(), json.dumps(given))
    logger.info("Job %s is queued: the %s model, for %s.", job.id, job.model, describe(shape))
    if job.owner != LOCAL_SUBMITTER:
        logger.info("Only agents with --submitters %s will serve it.", job.owner)
    return job


def _shape_for(settings: SubmitSettings, operator: Operator) -> DataShape:
    """Return the data to compile for: that of a sample, of a bundle, or of the connected UEs."""
    if settings.data:
        return read_dataset(settings.data, settings).shape
    if stored := settings.bundle or settings.init:
        return data_for(read_bundle(stored).manifest.spec, settings.label)
    holdings = _await_holdings(operator)
    # Only the UEs that serve this operator count. If none does, the job's status will say so.
    held = {read_shape(each.shape): each.num_trusting for each in holdings if each.num_trusting}
    held = held or {read_shape(each.shape): each.num_ues for each in holdings}
    shapes = [fitted for shape in held if (fitted := _under_flags(shape, settings))]
    if len({describe(shape) for shape in shapes}) != 1:
        kinds = ", ".join(f"{describe(shape)} at {num_ues}" for shape, num_ues in held.items())
        raise InputError(
            f"{'More than one kind' if shapes else 'None'} of the UEs' data fits these flags: "
            f"{kinds}. Say which you mean with --array, or with a sample of it as --data."
        )
    return max(shapes, key=lambda wanted: sum(n for s, n in held.items() if fits(s, wanted)))


def _await_server(operator: Operator) -> None:
    """Wait a little for the server, which a script may have started in the line before."""
    give_up_at = time.monotonic() + LONGEST_WAIT_S
    while time.monotonic() < give_up_at:
        with suppress(NoLinkError):
            operator.holdings()
            return
        time.sleep(_POLL_S)
    operator.holdings()


def _await_holdings(operator: Operator) -> list[pb.Holding]:
    """Wait a little for the first UE, since agents may still be dialling a new server."""
    give_up_at = time.monotonic() + 2 * LONGEST_WAIT_S
    while not (holdings := operator.holdings()):
        if time.monotonic() > give_up_at:
            raise InputError(
                f"No UE is connected to {operator.address}, so there is no data to compile for. "
                "Start the agents, or give a sample of their data as --data."
            )
        time.sleep(_POLL_S)
    return holdings


def _under_flags(shape: DataShape, settings: SubmitSettings) -> DataShape | None:
    """Return the shape in the conventions of the flags, or None if they rule it out."""
    wanted = replace(shape, conventions=settings.over(shape.conventions))
    with suppress(InputError):
        check_model(resolve(settings, wanted), wanted)
        if shape.kind == "channel":
            wanted.conventions.antenna_array(shape.row_shape[-1])
        elif settings.array:
            return None
        return wanted if fits(shape, wanted) else None
    return None
