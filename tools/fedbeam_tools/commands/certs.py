"""`fedbeam certs`: the CA, and a folder of keys for each device."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from fedbeam.errors import require_extra
from fedbeam.pki.credentials import CERTIFICATE, REVOKED, as_utc
from fedbeam.settings import certs as options
from fedbeam_tools.command import Result, command

if TYPE_CHECKING:
    from fedbeam.pki.authority import Authority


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
    ]
    expires = as_utc(authority.signer.certificate.not_valid_after_utc.timestamp())
    return {"devices": devices, "ca_expires": expires, "next": next_step}


def _show(result: Result) -> None:
    for device in result["devices"]:
        state = "revoked" if device["revoked"] else f"valid until {device['expires']}"
        hosts = f" at {', '.join(device['hosts'])}" if device["hosts"] else ""
        click.echo(f"{device['folder']}: {device['role']}{hosts}, {state}")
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
    step = f"Copy each {CERTIFICATE} into its device's folder. Nothing needs a restart."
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
    steps = [f"Copy {revoked} into the root server's folder; it tells its edges."]
    steps += [f"Delete {path} at that optimizer too, and restart it." for path in keys]
    return _describe(authority, settings.names, "\n".join(steps))


@command(options.CaSettings, _show)
def listing(settings: options.CaSettings) -> Result:
    """List the devices, those that expire soonest first."""
    with _open(settings) as authority:
        holders = authority.holders
        return _describe(authority, sorted(holders, key=lambda name: holders[name].expires_at))


certs = click.Group(
    "certs",
    [
        init,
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
