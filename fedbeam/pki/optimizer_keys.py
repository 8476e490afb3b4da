"""CURVE keys for an optimizer and its servers, in the folders of `fedbeam certs`."""

from collections.abc import Sequence
from pathlib import Path

from fedbeam.errors import InputError
from fedbeam.pki import curve
from fedbeam.pki.authority import Authority
from fedbeam.pki.certificates import SERVING_ROLES


def introduce(authority: Authority, name: str, clients: Sequence[str]) -> None:
    """Give an optimizer and its clients each other's public keys. Keys that exist are kept."""
    folder = authority.root / name
    if name in authority.holders or (folder.exists() and not _is_optimizers(folder)):
        raise InputError(f"{folder} is not an optimizer's folder. Choose another name.")
    for client in clients:
        if authority.find(client).identity.role not in SERVING_ROLES:
            raise InputError(f"--clients takes servers and edges, and '{client}' is neither.")
        if authority.is_revoked(client):
            raise InputError(f"--clients: '{client}' is revoked.")
    optimizer_key = curve.obtain_keys(folder)
    for client in clients:
        client_key = curve.obtain_keys(authority.root / client)
        curve.write_keys(folder / curve.CLIENT_KEYS / f"{client}.key", client_key)
        curve.write_keys(authority.root / client / curve.OPTIMIZER_KEY, optimizer_key)


def withdraw(authority: Authority, client: str) -> list[Path]:
    """Delete a client's keys, so that none is used again. Return the optimizers' copies."""
    for name in (curve.OWN_KEYS, curve.OPTIMIZER_KEY):
        (authority.root / client / name).unlink(missing_ok=True)
    listed = [folder / curve.CLIENT_KEYS / f"{client}.key" for folder in authority.root.iterdir()]
    for path in (listed := [path for path in listed if path.is_file()]):
        path.unlink()
    return listed


def _is_optimizers(folder: Path) -> bool:
    return (folder / curve.CLIENT_KEYS).is_dir()
