"""Keeps a second process out of a folder that is in use. A lock ends when its holder does."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from fedbeam.errors import InputError
from fedbeam.files import make_private_folder

# After a launcher is killed, its children need a moment to exit and release the lock.
_WAIT_S = 2.0


@contextmanager
def locked_folder(path: Path) -> Iterator[int | None]:
    """Make the folder if need be, and lock it.

    Yields:
        A descriptor through which a child can share the lock, or None if the system has none.
    """
    with ExitStack() as held:
        try:
            make_private_folder(path)
            descriptor = _lock(path, held)
        except TimeoutError:
            raise InputError(f"{path} is in use by a run that is still going.") from None
        except OSError as error:
            raise InputError(f"{path} cannot be a run folder: {error.strerror}.") from None
        yield descriptor


def _lock(folder: Path, held: ExitStack) -> int | None:
    """Use a bare `flock` where there is one, since a child can inherit it.

    A server then keeps the folder for as long as it writes there, even if its launcher is killed.
    """
    if sys.platform != "win32":
        with suppress(ImportError):
            import fcntl

            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            give_up_at = time.monotonic() + _WAIT_S
            while time.monotonic() < give_up_at:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return descriptor
                time.sleep(0.05)
            raise TimeoutError
    from filelock import FileLock

    # Windows locks only files. This one lies elsewhere, so the folder can be copied or found empty.
    name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()[:32]
    make_private_folder(locks := platformdirs.user_cache_path("fedbeam") / "locks")
    held.enter_context(FileLock(locks / f"{name}.lock", timeout=_WAIT_S))
    return None
