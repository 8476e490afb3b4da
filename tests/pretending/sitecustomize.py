"""Makes Python on Linux as much like `$PRETEND_PLATFORM`, win32 or darwin, as fedbeam can tell.

What that system lacks is deleted, and what it refuses raises. fedbeam's own modules see its name
in `sys.platform`. The libraries that are loaded here have their own code for each system, so they
go on as on Linux.
"""

import asyncio  # noqa: F401
import functools
import ipaddress
import multiprocessing.connection  # noqa: F401
import os
import signal
import socket
import subprocess
import sys
import types
import warnings
from contextlib import suppress

import filelock  # noqa: F401
import platformdirs  # noqa: F401
import psutil

PLATFORM = os.environ["PRETEND_PLATFORM"]
OURS = "fedbeam", "bs_server", "ue_agent", "edge_optimizer"
# macOS does have `fork`, but fedbeam must not use it there.
LACKING = {os: "fork sched_getaffinity sched_setaffinity", socket: "AF_NETLINK SO_PEERCRED"}
if PLATFORM == "win32":
    LACKING[os] += " geteuid getuid killpg setsid wait nice mkfifo statvfs symlink fchmod chown"
    LACKING[socket] += " AF_UNIX"
    LACKING[signal] = "SIGKILL SIGHUP SIGALRM SIGPROF SIGPIPE SIGUSR1 alarm setitimer pthread_kill"


class Sys(types.ModuleType):
    @property
    def platform(self):
        caller = sys._getframe(1).f_globals.get("__package__") or ""
        return PLATFORM if caller.startswith(OURS) else "linux"


def delete_what_is_lacking():
    socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
    for module, names in LACKING.items():
        whole = types.SimpleNamespace(**vars(module))
        for name, library in list(sys.modules.items()):
            if name.startswith(("asyncio", "filelock", "psutil", "shutil", "subprocess")):
                vars(library).update({k: whole for k, v in vars(library).items() if v is module})
        for name in names.split():
            delattr(module, name)


class WindowsPopen(subprocess.Popen):
    def __init__(self, *arguments, creationflags=0, **options):
        assert not options.keys() & {"pass_fds", "process_group", "preexec_fn"}
        super().__init__(*arguments, start_new_session=bool(creationflags), **options)

    terminate = subprocess.Popen.kill


def refusing(function, is_refused):
    def checked(*arguments, **options):
        if is_refused(*arguments):
            raise PermissionError(13, "Windows refuses that", arguments[0])
        return function(*arguments, **options)

    return checked


def any_is_open(*paths):
    held = set()
    for entry in os.scandir("/proc/self/fd"):
        with suppress(OSError):
            held.add(os.readlink(entry.path))  # noqa: PTH115
    return any(os.path.realpath(path) in held for path in paths)


def refuse_to_list_all_sockets(kind):
    raise psutil.AccessDenied


def sockets_as_macos_spells_them(process, kind, listed=psutil.Process.net_connections):
    def respelt(end):
        mapped = getattr(ipaddress.ip_address(end.ip), "ipv4_mapped", None)
        return end._replace(ip=f"::{mapped}") if mapped else end

    return [link._replace(laddr=respelt(link.laddr)) for link in listed(process, kind)]


delete_what_is_lacking()
sys.__class__ = Sys
if PLATFORM == "win32":
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "grp"]))
    subprocess.Popen, subprocess.CREATE_NEW_PROCESS_GROUP = WindowsPopen, 0x200
    os.open = refusing(os.open, lambda path, *_: os.path.isdir(path))  # noqa: PTH112
    os.replace, os.unlink = refusing(os.replace, any_is_open), refusing(os.unlink, any_is_open)
    warnings.filterwarnings("error", category=EncodingWarning, module="|".join(OURS))
else:
    psutil.net_connections = refuse_to_list_all_sockets
    psutil.Process.net_connections = sockets_as_macos_spells_them
