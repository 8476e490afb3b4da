"""`fedbeam certs`: the CA, and a folder of keys for each device."""

import codecs
import re
import sys
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedbeam.errors import InputError, require_extra, require_path
from fedbeam.files import write_whole
from fedbeam.pki.credentials import CERTIFICATE, REVOKED, as_utc
from fedbeam.pki.credentials import fingerprint as fingerprint_of
from fedbeam.settings import certs as options
from fedbeam_tools.command import Result, command

if TYPE_CHECKING:
    from fedbeam.pki.authority import Authority
    from fedbeam.pki.tokens import Grant

_MAX_TOKEN_BYTES = 1024


def _open(
    settings: options.CaSettings, create_for_days: float | None = None
) -> AbstractContextManager["Authority"]:
    require_extra("service", "`fedbeam certs`")
    from fedbeam.pki.authority import open_authority

    return open_authority(settings.dir, create_for_days)


def _describe(authority: "Authority", names: Iterable[str], next_step: str = "") -> Result:
    devices = [
        {
            "name": name,
            "role": (holder := authority.holders[name]).identity.role,
            "folder": str(authority.root / name),
            "hosts": holder.hosts,
            "expires": as_utc(holder.expires_at),
            "revoked": authority.is_revoked(name),
        }
        for name in names
        if name in authority.holders
    ]
    expires = as_utc(authority.signer.expires_at)
    return {"devices": devices, "ca_expires": expires, "next": next_step}


def _show(result: Result) -> None:
    for device in result["devices"]:
        state = "revoked" if device["revoked"] else f"valid until {device['expires']}"
        hosts = f" at {', '.join(device['hosts'])}" if device["hosts"] else ""
        shown = device["folder"] if Path(device["folder"]).is_dir() else device["name"]
        click.echo(f"{shown}: {device['role']}{hosts}, {state}")
    for each in result.get("tokens", ()):
        click.echo(f"{each['name']}: {each['role']}, may enrol until {each['expires']}")
    click.echo(result["next"] or f"The CA is valid until {result['ca_expires']}.")


def _many_names(subcommand: click.Command) -> click.Command:
    subcommand.params[0] = click.Argument(["names"], nargs=-1, callback=lambda _, __, v: v or None)
    return subcommand


def _issuing(role: str, kind: type[options.IssueSettings], holders: str) -> click.Command:
    def issue(settings: options.IssueSettings) -> Result:
        hosts = settings.hosts if isinstance(settings, options.ServingSettings) else ()
        with _open(settings) as authority:
            authority.issue(settings.names, role, hosts, settings.days)
        step = "Move each folder to its device, and give it as --certs."
        return _describe(authority, settings.names, step)

    issue.__name__, issue.__doc__ = role, f"Make folders for {holders}."
    return _many_names(command(kind, _show, positional=("names",))(issue))


@command(options.InitSettings, _show)
def init(settings: options.InitSettings) -> Result:
    """Make the CA, unless there is one."""
    with _open(settings, settings.days) as authority:
        own = settings.dir / options.CA_FOLDER
        return _describe(authority, (), f"The CA is in {own}. Back it up; put it on no device.")


@command(options.CurveSettings, _show, positional=("name",))
def optimizer(settings: options.CurveSettings) -> Result:
    """Make CURVE keys for an optimizer and its servers, or add servers to it."""
    with _open(settings) as authority:
        from fedbeam.pki.curve import add_clients

        add_clients(authority, settings.name, settings.clients)
    step = f"Copy {settings.dir / settings.name} to the optimizer, and the above to its servers."
    return _describe(authority, settings.clients, step)


@_many_names
@command(options.RenewSettings, _show, positional=("names",))
def renew(settings: options.RenewSettings) -> Result:
    """Give devices new certificates for the keys that they have."""
    with _open(settings) as authority:
        authority.renew(settings.names, settings.hosts, settings.days)
    step = f"Copy each {CERTIFICATE} to its device, unless it is enrolled. None needs a restart."
    return _describe(authority, settings.names, step)


@_many_names
@command(options.DeviceSettings, _show, positional=("names",))
def revoke(settings: options.DeviceSettings) -> Result:
    """Shut devices out of every tier."""
    with _open(settings) as authority:
        from fedbeam.pki.curve import remove_client

        authority.revoke(settings.names)
        keys = [path for name in settings.names for path in remove_client(authority, name)]
    revoked = settings.dir / options.CA_FOLDER / REVOKED
    steps = [f"Copy {revoked} into the root server's folder, unless it is enrolled."]
    steps += [f"Delete {path} at that optimizer too, and restart it." for path in keys]
    return _describe(authority, settings.names, "\n".join(steps))


@command(options.CaSettings, _show)
def listing(settings: options.CaSettings) -> Result:
    """List the devices, those that expire soonest first, and the unused tokens."""
    with _open(settings) as authority:
        holders = authority.holders
        names = sorted(holders, key=lambda name: holders[name].expires_at)
        return _describe(authority, names) | {
            "tokens": list(map(_token, authority.tokens.waiting()))
        }


@command(options.CaSettings, lambda result: click.echo(result["fingerprint"]))
def fingerprint(settings: options.CaSettings) -> Result:
    """Print the CA's fingerprint, by which an enrolling device knows it. It is no secret."""
    with _open(settings) as authority:
        return {"fingerprint": fingerprint_of(authority.signer.pem)}


def _token(grant: "Grant") -> Result:
    return {"name": grant.name, "role": grant.role, "expires": as_utc(grant.expires_at)}


def _show_tokens(result: Result) -> None:
    for each in result["tokens"]:
        click.echo(each.get("token") or each["file"])
    click.echo(
        f"Before {result['tokens'][0]['expires']}, run this on each device, with its token:\n"
        f"  fedbeam certs enrol --ca HOST:PORT --fingerprint {result['fingerprint']} "
        "--token-file FILE --certs certs",
        err=True,
    )


@_many_names
@command(options.TokenSettings, _show_tokens, positional=("names",))
def token(settings: options.TokenSettings) -> Result:
    """Print a one-time token for each name, a line each, with which that device can enrol."""
    from fedbeam.pki.tokens import Grant

    terms = settings.model_dump(include={"role", "hosts", "days"})
    expires_at = time.time() + 3600 * settings.token_hours
    grants = [Grant(name=name, expires_at=expires_at, **terms) for name in settings.names]
    with _open(settings) as authority:
        secrets = authority.grant(grants)
    tokens = []
    for grant, secret in zip(grants, secrets, strict=True):
        if settings.out:
            write_whole(file := settings.out / f"{grant.name}.token", f"{secret}\n".encode())
        tokens.append(_token(grant) | ({"file": str(file)} if settings.out else {"token": secret}))
    return {"tokens": tokens, "fingerprint": fingerprint_of(authority.signer.pem)}


@command(options.ServeSettings, _show, is_service=True)
def serve(settings: options.ServeSettings) -> Result:
    """Let devices enrol and renew. Run this where the CA is, and not on a training server."""
    require_extra("service", "`fedbeam certs serve`")
    from bs_server.enrolment import serve_enrolment

    serve_enrolment(settings)


def _show_enrolled(result: Result) -> None:
    click.echo("{folder}: {role} '{name}', valid until {expires}.".format(**result))
    click.echo("Give it as --certs. A command that uses it renews it in time.")


@command(options.EnrolSettings, _show_enrolled)
def enrol(settings: options.EnrolSettings) -> Result:
    """On a device: make its key, and get its certificate from the CA. It is safe to repeat."""
    from fedbeam.wire import enrolment

    own = enrolment.enrol(settings, _read_token(settings))
    return asdict(own.identity) | {"folder": str(settings.certs), "expires": as_utc(own.expires_at)}


def _read_token(settings: options.EnrolSettings) -> str:
    """No message shows what was read, since it may be a token that is still good."""
    text, file = settings.token, settings.token_file
    if file and str(file) == "-":
        text = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline(_MAX_TOKEN_BYTES)
    elif file and (file.exists() or not (settings.certs / CERTIFICATE).exists()):
        with require_path(file).open("rb") as stream:
            content = stream.read(_MAX_TOKEN_BYTES)
        # Windows PowerShell's > writes UTF-16.
        encoding = "utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
        text = content.decode(encoding, errors="replace")
    if text is not None and not re.fullmatch("[0-9a-f]{32}", text.strip()):
        raise InputError("A token is one line of 32 characters, from `fedbeam certs token`.")
    return (text or "").strip()


certs = click.Group(
    "certs",
    [
        init,
        fingerprint,
        token,
        serve,
        enrol,
        _issuing("server", options.ServingSettings, "root servers"),
        _issuing("edge", options.ServingSettings, "edges, which both serve and dial"),
        _issuing("ue", options.IssueSettings, "UEs"),
        _issuing("operator", options.IssueSettings, "people who look after a server"),
        optimizer,
        renew,
        revoke,
    ],
    help="Make, renew and revoke the keys that links beyond loopback need.",
)
certs.add_command(listing, "list")
