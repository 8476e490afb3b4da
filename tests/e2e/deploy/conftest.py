import os
import subprocess
import sysconfig

import pytest
from services import Service
from support import absent, program


class Network:
    """Hosts in network namespaces of their own, joined by a bridge that leads nowhere else.

    A namespace lasts while its `cat` does, so none outlives the test's process.
    """

    def __init__(self, folder):
        self._hosts_file, self._keepers, self._services = folder / "hosts", {}, []
        self._hosts_file.write_text("127.0.0.1 localhost\n")
        # `fedbeam` is called by name, and whatever is called must not turn to a proxy.
        self.env = {name: text for name, text in os.environ.items() if "proxy" not in name.lower()}
        self.env["PATH"] = f"{folder}/bin:{sysconfig.get_path('scripts')}:{os.environ['PATH']}"

    def add(self, *hosts):
        if not self._keepers:
            self._isolate("switch")
            self._ip("switch", "link add br0 type bridge", "link set br0 up")
        for host in hosts:
            pid, number = self._isolate(host), len(self._keepers)
            cable = f"link add port{number} type veth peer name eth0 netns {pid}"
            self._ip("switch", cable, f"link set port{number} master br0 up")
            address = f"address add 192.0.2.{number}/24 dev eth0"
            self._ip(host, address, "link set eth0 up", "link set lo up")
            with self._hosts_file.open("a") as file:
                file.write(f"192.0.2.{number} {host}\n")

    def run(self, host, *command, cwd="/", **options):
        done = subprocess.run(
            [*self._enter(host, cwd), *command],
            **{"capture_output": True, "text": True, "env": self.env, "timeout": 120} | options,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, host, *command, cwd="/", hold=None):
        env = hold.env(self.env) if hold else self.env
        self._services.append(Service(command, self._enter(host, cwd), env=env))
        return self._services[-1]

    def close(self):
        for service in self._services:
            service.end()
        for keeper in self._keepers.values():
            keeper.communicate()

    def _isolate(self, host):
        script = 'mount --bind "$0" /etc/hosts && echo && exec cat'
        command = [program("unshare"), "--net", "--mount", "sh", "-c", script, self._hosts_file]
        keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._keepers[host] = keeper
        if not keeper.stdout.readline():
            absent("network namespaces cannot be made: that takes root")
        return keeper.pid

    def _enter(self, host, cwd):
        target = f"--target={self._keepers[host].pid}"
        return [program("nsenter"), target, "--net", "--mount", f"--wd={cwd}"]

    def _ip(self, host, *lines):
        self.run(host, program("ip"), "-batch", "-", input="\n".join(lines))


@pytest.fixture
def network(tmp_path):
    hosts = Network(tmp_path)
    yield hosts
    hosts.close()
