import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import relay

from fedbeam.settings.network import Address


@pytest.fixture
def as_another_user():
    """Return the address of a relay to the given one. Another user holds both of its sockets."""
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    with ExitStack() as stack:

        def start(address):
            command = (
                sys.executable,
                relay.__file__,
                str(relay.NOBODY),
                str(address).rpartition(":")[2],
            )
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            return Address("127.0.0.1", int(stack.enter_context(process).stdout.readline()))

        yield start
