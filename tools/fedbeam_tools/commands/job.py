"""`fedbeam job`: training on the UEs of a running server."""

import json
import logging
from typing import TYPE_CHECKING

import click

from fedbeam.errors import FedbeamError
from fedbeam.files import SETTINGS_FILE
from fedbeam.jobs.operator import Operator
from fedbeam.plurals import counted
from fedbeam.settings.commands import RunSettings, SubmitSettings
from fedbeam.settings.config import read_toml
from fedbeam.settings.network import FetchSettings, OneJobSettings, OperatorSettings, PinSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.progress import round_progress
from fedbeam_tools.tables import show_summary

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from fedbeam.wire.v1.jobs_pb2 import Job

logger = logging.getLogger("fedbeam.job")


def _fields(message: "Message") -> Result:
    """A field that is optional and unset is None."""
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else getattr(message, field.name)
        for field in message.DESCRIPTOR.fields
    }


def _describe(job: "Job") -> Result:
    fields: Result = _fields(job) | {"models": list(map(_fields, job.models))}
    fields["current_runs"] = list(job.current_runs)
    last_round = json.loads(fields.pop("round_json") or "null")
    return {"job": fields.pop("id"), "last_round": last_round} | fields


def _show(job: Result) -> None:
    runs = f", {job['runs']} of {job['repeat']} runs finished" if job["repeat"] > 1 else ""
    models = "".join(_model_in_words(job, model) for model in job["models"])
    line = (
        f"{job['job']}  {job['state']:9}  {job['owner']}: {job['model']}, "
        f"round {job['round']}/{job['rounds']}{runs}.{models}"
    )
    click.echo(" ".join(filter(None, [line, job["setback"], job["reason"]])))


def _model_in_words(job: Result, model: Result) -> str:
    roles = {job["canary_run"]: "a canary", job["pinned_run"]: "pinned"}
    text = f" Run {model['run']} is {roles.get(model['run'], 'deployed')}"
    text += f" on {counted(model['num_ues'], 'UE')}"
    if model["run"] not in job["current_runs"]:
        text = f" Run {model['run']} has given way to another job's model"
    if model["score"] is not None:
        text += f", and {'has DECAYED: it ' * model['is_decayed']}scores {model['score']:.3f}"
        text += f" on {model['num_rows']:,} new rows (expected: {model['expected_score']:.3f})"
    return f"{text}."


def _show_all(result: Result) -> None:
    for each in result["jobs"]:
        _show(each)


@command(SubmitSettings, lambda result: click.echo(result["job"]))
def submit(settings: SubmitSettings) -> Result:
    """Compile a model here, queue it on the server, and print the job's id.

    Without --ues, a job takes all the UEs that can serve it.
    """
    from fedbeam.jobs.submission import submit_job

    return _describe(submit_job(settings))


@command(OperatorSettings, _show_all)
def listing(settings: OperatorSettings) -> Result:
    """List the server's jobs, oldest first."""
    return {"jobs": [_describe(each) for each in Operator(settings).jobs()]}


@command(OneJobSettings, _show, positional=["id"])
def watch(settings: OneJobSettings) -> Result:
    """Follow a job until it is over. Exit with 1, and say why, unless it is done."""
    news = setback = last_round = ""
    with round_progress() as on_round:
        for seen in Operator(settings).watch(settings.id):
            if seen.state == "queued" and seen.reason not in ("", news):
                logger.info("Queued. %s", news := seen.reason)
            if seen.setback not in ("", setback):
                logger.warning("%s", setback := seen.setback)
            if seen.round_json not in ("", last_round):
                on_round(json.loads(last_round := seen.round_json), seen.rounds)
    if seen.state != "done":
        ending = "has failed" if seen.state == "failed" else "was cancelled"
        raise FedbeamError(f"Job {seen.id} {ending}. {seen.reason}".strip())
    return _describe(seen)


@command(OneJobSettings, _show, positional=["id"])
def cancel(settings: OneJobSettings) -> Result:
    """End a job of your own. Runs that it has finished can still be fetched."""
    return _describe(Operator(settings).cancel(settings.id))


@command(OneJobSettings, _show, positional=["id"])
def retry(settings: OneJobSettings) -> Result:
    """Queue a failed or cancelled job of your own again. Its finished runs stay."""
    return _describe(Operator(settings).change(settings.id, "retry"))


@command(PinSettings, _show, positional=["id"])
def pin(settings: PinSettings) -> Result:
    """Give all UEs the model of one run, and no later one until `unpin`."""
    return _describe(Operator(settings).change(settings.id, "pin", settings.run))


@command(OneJobSettings, _show, positional=["id"])
def unpin(settings: OneJobSettings) -> Result:
    """Let the UEs have the newest model again."""
    return _describe(Operator(settings).change(settings.id, "unpin"))


@command(OneJobSettings, _show, positional=["id"])
def promote(settings: OneJobSettings) -> Result:
    """Give all UEs the model that --canary has given to some teams."""
    return _describe(Operator(settings).change(settings.id, "promote"))


@command(OneJobSettings, _show, positional=["id"])
def rollback(settings: OneJobSettings) -> Result:
    """Withdraw a job's newest model. The UEs go back to the one before, as does training."""
    return _describe(Operator(settings).change(settings.id, "rollback"))


@command(FetchSettings, show_summary, positional=["id"])
def fetch(settings: FetchSettings) -> Result:
    """Copy the run folder of a job of your own, and draw its report."""
    from fedbeam.report.writing import add_report
    from fedbeam.run.folder import RunFolder, read_summary

    Operator(settings).fetch(settings.id, settings.run, out := settings.out)
    if not (summary := read_summary(out)):
        raise FedbeamError(f"The summary.json that the server sent to {out} cannot be read.")
    wanted = {"report": read_toml(out / SETTINGS_FILE).get("report", True)}
    add_report(RunFolder(out), RunSettings.parse(wanted))
    return summary | {"out": str(out)}


job = click.Group(
    "job",
    [submit, watch, cancel, retry, fetch, pin, unpin, promote, rollback],
    help="Train on the UEs of `fedbeam server --jobs`.",
)
job.add_command(listing, "list")
