"""The processes that benchmarks start, where the `fedbeam` command will not do.

    python -m benchmarks.roles ROLE ARGUMENTS...

The echo roles are fedbeam with the model taken out: agents send the parameters back as their
gradient. All else is the product's: gRPC, codecs, checks, averaging, the log and the checkpoints.
"""

import asyncio
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.measure import MARK
from fedbeam.bundle.manifest import Layer, Manifest
from fedbeam.data.dataset import Dataset
from fedbeam.data.reading import read_dataset
from fedbeam.data.split import Part
from fedbeam.federation.client import ClientSession, UeClient
from fedbeam.federation.messages import Done, Share, TrainRequest, Update
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.metrics import Metrics
from fedbeam.seeds import stream
from fedbeam.settings.data import ReadSettings
from fedbeam.settings.network import Address
from fedbeam.wire import limits
from fedbeam.wire.event_loop import exchange_heartbeats
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.serialization import METHOD, Received, decode_request, reply_message

_JOINING_AT_ONCE = 100
_ROWS = Dataset(
    kind="channel",
    values=np.ones((1, 1, 16), dtype=np.complex64),
    source="echo",
    columns={"split": np.zeros(1, dtype=np.int64)},
)


class _EchoUe(UeClient):
    def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
        turn = self.begin(version, request)
        return self.reply(request, turn, 1.0, version.parameters, time.perf_counter())


def echo_agent(address: str, name: str) -> None:
    take_part(Dialler(Address.parse(address)), ClientSession(_EchoUe(name, _ROWS)))


def echo_crowd(address: str, first: str, count: str) -> None:
    """Many agents on one thread, each with its own connection. It says when all are ready."""
    options = [*limits.CLIENT_OPTIONS, limits.proxy_option(None)]

    async def serve(name: str, is_ready: asyncio.Event) -> None:
        session = ClientSession(_EchoUe(name, _ROWS))
        async with grpc.aio.insecure_channel(address, options) as channel:
            call: Any = channel.stream_stream(METHOD)(wait_for_ready=True)
            await call.write(session.hello())
            async with asyncio.TaskGroup() as tasks:
                beats: Any = channel.stream_stream(limits.HEARTBEAT_METHOD)()
                tasks.create_task(exchange_heartbeats(beats))
                async for message in call:
                    await call.write(session.respond(decode_request(message)))
                    is_ready.set()

    async def serve_all() -> None:
        names = [f"ue{int(first) + index}" for index in range(int(count))]
        async with asyncio.TaskGroup() as tasks:
            for at in range(0, len(names), _JOINING_AT_ONCE):
                joining = {name: asyncio.Event() for name in names[at : at + _JOINING_AT_ONCE]}
                for name, is_ready in joining.items():
                    tasks.create_task(serve(name, is_ready))
                await asyncio.gather(*(is_ready.wait() for is_ready in joining.values()))
            print(flush=True)

    asyncio.run(serve_all())


def echo_server(
    address: str, num_agents: str, num_parameters: str, bits: str, masked: str = ""
) -> None:
    from bs_server.serve import serve_root
    from fedbeam.federation.server import Server
    from fedbeam.run.folder import claim_folder
    from fedbeam.run.planning import prepare_bundle, resolve
    from fedbeam.run.root import run_root
    from fedbeam.settings.commands import ServerSettings
    from fedbeam.simulation.local import LocalTransport

    settings = ServerSettings.parse(
        {
            "listen": address or "127.0.0.1:0",
            "ues": num_agents,
            "bits": bits,
            "min_deadline_s": 600,  # Thousands of agents may share a few cores.
        }
        | ({"team_size": 4} if masked else {"plain_updates": True})
        # Plain averaging, as Flower does it. The rate keeps the model from fading to denormals.
        | {"server_optimizer": "sgd", "rate": 1e-5, "rounds": 10**9, "eval_every": 10**9}
    )
    real = prepare_bundle(settings, _ROWS.shape)
    layers = (Layer(name="echo", shape=(int(num_parameters),)),)
    first = np.random.default_rng(0).standard_normal(int(num_parameters), dtype=np.float32)
    resized = replace(real, manifest=Manifest(spec=real.manifest.spec, layers=layers))
    with tempfile.TemporaryDirectory() as out:
        with claim_folder(settings := ServerSettings.of(settings, out=out)) as folder:
            settings = resolve(settings, _ROWS.shape)
            folder.lay_out(settings, resized.with_first_parameters(first))
            if not address:  # The UEs are in this process.
                ues = [_EchoUe(f"ue{index}", _ROWS) for index in range(int(num_agents))]
                run_root(Server("echo", settings, LocalTransport(ues)), folder, "", _mark)
        serve_root(ServerSettings.of(settings, resume=True), _mark)


def simulation(data: str, cores: str | None = None) -> None:
    paper = {"codebook": "angle", "beams": 360, "eval_every": 10**9}
    _train(paper | {"data": data, "in_process": True, "cores": cores})


def default_run() -> None:
    _train({})


def _train(flags: dict[str, Any]) -> None:
    from fedbeam.run.train import train
    from fedbeam.settings.commands import TrainSettings

    with tempfile.TemporaryDirectory() as out:
        train(TrainSettings.parse(flags | {"rounds": 10**9, "report": False, "out": out}), _mark)


def paced_agent(address: str, data: str, step_s: str) -> None:
    """An agent on a device that takes `step_s` for each order. It sleeps, so cores are no limit."""

    class PacedUe(UeClient):
        def train(self, version: ModelVersion, request: TrainRequest) -> Update | Share:
            time.sleep(float(step_s))
            return super().train(version, request)

        def evaluate(self, version: ModelVersion, part: Part) -> Metrics:
            time.sleep(float(step_s) / 10)  # Scoring is a forward pass on a few rows.
            return super().evaluate(version, part)

    ue = PacedUe(Path(data).stem, read_dataset(Path(data), ReadSettings.parse({})))
    take_part(Dialler(Address.parse(address)), ClientSession(ue))


def lossy_agent(address: str, data: str, seed: str) -> None:
    """An agent that computes each update, and one time in ten sends an empty answer instead."""
    rng = stream(int(seed), "lost answers", Path(data).stem)

    class LossySession(ClientSession):
        def respond(self, received: Received) -> bytes:
            answer, order_id = super().respond(received), received.message.order_id
            is_lost = isinstance(received.request, TrainRequest) and rng.random() < 0.1
            return reply_message(order_id, Done()).SerializeToString() if is_lost else answer

    ue = UeClient(Path(data).stem, read_dataset(Path(data), ReadSettings.parse({})))
    take_part(Dialler(Address.parse(address)), LossySession(ue))


def _mark(line: dict[str, Any], _: int) -> None:
    print(MARK, line["participants"], line["uplink_bytes"] + line["downlink_bytes"], flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
