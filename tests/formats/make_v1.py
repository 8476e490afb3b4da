"""Made the files in `v1/`, with release 0.1.0. It runs on no other release: see README.md."""

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import zmq
from google.protobuf.json_format import MessageToDict

import fedbeam
from fedbeam.data.reading import read_dataset
from fedbeam.data.split import hash_rows
from fedbeam.learning.codecs import make_codec
from fedbeam.settings.data import ReadSettings
from fedbeam.wire.v1 import federation_pb2, jobs_pb2, tuning_pb2

# A sweep names its runs after the data's absolute path, so the files are made at a neutral one.
WORK = Path("/tmp/fedbeam-v1")
ROUNDS, STOPPED_AFTER = 8, 4
OWN_MODEL = """from torch import nn


def build(input_shape, num_classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(32, 12), nn.Tanh(), nn.Dropout(0.1), nn.Linear(12, num_classes)
    )
"""
STOPPED_RUNS = {
    "groups": {"data": "data/drives.npz", "server_optimizer": "adam", "rate": 0.01},
    "sparse": {"data": "data/streets.npz", "probes": 4, "batch_size": 32},
    "tuned": {"data": "data/spots.npz", "probes": 4, "batch_size": 32, "bits": 4}
    | {"ues": 4, "edges": 2, "participants": 2, "local_steps": 2}
    | {"tuner": "fedtune", "prefer": "0,0.5,0,0.5"},
    "powers": {"data": "data/powers.csv", "probes": 4, "batch_size": 32},
}
FINISHED_RUNS = {
    "channels": {"data": "data/drives.npz", "rate": 0.01, "snapshot_every": ROUNDS},
    "measured": {"data": "data/powers.csv", "probes": 4, "batch_size": 32, "rounds": 30},
    "own": {"data": "data/streets.npz", "bundle": "bundles/own.bundle", "rounds": 30},
}


def start(*arguments, **options):
    command = [sys.executable, "-P", "-m", "fedbeam_tools", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **options)


def result(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return json.loads(output)


def run(*arguments):
    return result(start(*arguments))


def end(*processes):
    for process in processes:
        process.terminate()
        process.wait()


def text(data):
    return base64.b64encode(data).decode()


def write_json(path, content):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(content, indent=1) + "\n")


def make_data():
    """Write a file for each rule by which version 1 splits rows."""
    rng = np.random.default_rng(0)

    def channels(count):
        angle = rng.uniform(-1, 1, (count, 1)) + rng.normal(0, 0.05, (count, 2))
        gain = rng.normal(size=(count, 2, 2)) @ [1, 1j] * [1, 0.3]
        steering = np.exp(1j * np.pi * np.sin(angle)[..., None] * np.arange(16))
        return (gain[..., None] * steering).sum(1).astype(np.complex64)

    def places(count):
        return rng.uniform(0, 200, (count, 2)).round(1)

    Path("data").mkdir()
    np.savez("data/drives.npz", h=channels(300), group=np.arange(300) // 50)
    np.savez("data/streets.npz", h=channels(300), position=places(150).repeat(2, 0))
    np.savez("data/spots.npz", h=channels(300), position=places(30).repeat(10, 0))
    for name in ("ue0", "ue1"):
        np.savez(f"data/{name}.npz", h=channels(150))
    power_db = 20 * np.log10(abs(np.fft.fft(channels(300))) + 0.01) - 80
    header = ",".join(f"beam_{number}" for number in range(1, 17))
    np.savetxt("data/powers.csv", power_db, "%.1f", ",", header=header, comments="")


def make_certificates():
    """They are valid from ten years back, for any clock, and for ninety ahead."""
    backdating = (
        "import datetime, fedbeam.wire.tls.certificates as c, fedbeam_tools.cli as cli;"
        "c._CLOCK_SKEW = datetime.timedelta(days=3650); cli.main()"
    )
    for line in (
        "init --days 33000",
        "server base --hosts 127.0.0.1,localhost --days 33000",
        "edge edge0 --hosts 127.0.0.1,localhost --days 33000",
        "ue ue0 ue1 lost --days 33000",
        "operator alice --days 33000",
        "optimizer tuner --clients base",
        "revoke lost",
    ):
        subprocess.run([sys.executable, "-P", "-c", backdating, "certs", *line.split()], check=True)
    shutil.copy("certs/ca/revoked.pem", "certs/base")


def train_until_stopped(out, **settings):
    def on_round(line, _):
        if line["round"] == STOPPED_AFTER - 1:
            time.sleep(1.1)  # So that the next round ends with a checkpoint.
        if line["round"] == STOPPED_AFTER:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fedbeam.train(out=out, on_round=on_round, **settings)


def outcome(folder, data):
    """Return what a finished run has given, in the terms that the tests compare."""
    summary = json.loads((folder / "summary.json").read_text())
    rows = read_rows(data)
    found = {"data": data, "summary": summary | {"out": "."}}
    found["scores"] = fedbeam.BeamPredictor(folder).scores(rows[:8]).round(5).tolist()
    if (folder / "seen_rows.npz").exists():
        seen = np.load(folder / "seen_rows.npz")
        keys = hash_rows(read_dataset(Path(data), ReadSettings.parse({})).values)
        is_seen = np.isin(keys, np.concatenate([seen["train"], seen["validation"]]))
        found["test_rows"] = np.flatnonzero(~is_seen).tolist()
    found["schedule"] = [
        [line["participants"], line["local_steps"], line["edge_rounds"]]
        for line in map(json.loads, (folder / "rounds.jsonl").read_text().splitlines())
    ]
    return found


def read_rows(data):
    is_table = data.endswith(".csv")
    return np.loadtxt(data, delimiter=",", skiprows=1) if is_table else np.load(data)["h"]


def trial_copy(folder):
    return Path(shutil.copytree(folder, Path("trials", folder)))


def make_runs():
    Path("trials").mkdir()
    Path("trials/own.py").write_text(OWN_MODEL)
    Path("bundles").mkdir()
    run("compile", "--data", "data/ue0.npz", "--out", "bundles/beamspace.bundle")
    own = "--model", "trials/own.py:build"
    run("compile", "--data", "data/ue0.npz", *own, "--out", "bundles/own.bundle")

    expected, usual = {}, {"in_process": True, "ues": 2, "rounds": ROUNDS}
    for name, settings in STOPPED_RUNS.items():
        train_until_stopped(f"runs/{name}", **usual | settings)
        resumed = fedbeam.train(out=trial_copy(f"runs/{name}"), resume=True)
        expected[name] = outcome(resumed.folder, settings["data"])
    for name, settings in FINISHED_RUNS.items():
        folder, data = Path("runs", name), settings["data"]
        fedbeam.train(out=folder, **usual | settings)
        expected[name] = outcome(folder, data) | {
            "beams": run("predict", folder, data)["beams"],
            "evaluated": run("evaluate", folder, data)["test"],
        }
    return expected


class Recorder(grpc.GenericRpcHandler):
    """Stands between clients and a server, and notes their calls.

    It holds back every `Train` after the first `num_rounds`, so that a server stops at a known
    round.
    """

    def __init__(self, address, num_rounds=None):
        self.calls, self.num_rounds, self.is_holding = [], num_rounds, threading.Event()
        self._channel = grpc.insecure_channel(address)
        self.server = grpc.server(ThreadPoolExecutor(16), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, _: self._relay(details.method, requests)
        )

    def _relay(self, method, requests):
        self.calls.append(call := {"method": method, "requests": [], "responses": []})
        noted = (call["requests"].append(text(each)) or each for each in requests)
        with suppress(grpc.RpcError):
            for response in self._channel.stream_stream(method)(noted, wait_for_ready=True):
                if self.num_rounds is not None and method.endswith("Join"):
                    self.num_rounds -= federation_pb2.JoinResponse.FromString(response).HasField(
                        "train"
                    )
                    if self.num_rounds < 0:
                        self.is_holding.set()
                        continue
                call["responses"].append(text(response))
                yield response


@contextmanager
def recording(address, num_rounds=None):
    recorder = Recorder(address, num_rounds)
    yield recorder
    recorder.server.stop(0)


SERVER, EDGE = "127.0.0.1:50151", "127.0.0.1:50152"


def job_server(out):
    server = start("server", "--jobs", "--listen", SERVER, "--out", out)
    run("health", "--server", SERVER, "--timeout-s", 60)
    return server


def agent(name, address, *flags):
    return start("agent", "--server", address, "--data", f"data/{name}.npz", *flags)


def make_server_run():
    flags = "--listen", SERVER, "--ues", 2, "--rounds", ROUNDS, "--rate", 0.01
    server = start("server", *flags, "--min-deadline-s", 60, "--out", "runs/served")
    with recording(SERVER, STOPPED_AFTER) as recorder:
        agents = agent("ue0", recorder.address), agent("ue1", SERVER)
        recorder.is_holding.wait()
        end(server, *agents)
    agents = agent("ue0", SERVER), agent("ue1", SERVER)
    run("server", "--listen", SERVER, "--resume", "--out", folder := trial_copy("runs/served"))
    end(*agents)
    return outcome(folder, "data/ue0.npz")


def make_jobs():
    """Leave a job that is done, one that is in the second of its three runs, and one queued."""
    flags = "--server", SERVER, "--ues", 1, "--rounds", ROUNDS, "--rate", 0.01
    server = job_server("jobs")
    with recording(SERVER, 2 * ROUNDS + STOPPED_AFTER) as recorder:
        ue = agent("ue0", recorder.address, "--submitters", "local", "--out", "agent")
        ids = {"done": run("job", "submit", *flags)["job"]}
        run("job", "watch", ids["done"], "--server", SERVER)
        ids["repeating"] = run("job", "submit", *flags, "--repeat", 3)["job"]
        recorder.is_holding.wait()
        ids["queued"] = run("job", "submit", *flags, "--bundle", "bundles/own.bundle")["job"]
        end(server, ue)

    server = job_server(store := trial_copy("jobs"))
    ue = agent("ue0", SERVER, "--submitters", "local")
    jobs = {name: run("job", "watch", ids[name], "--server", SERVER) for name in ids}
    end(server, ue)
    return {
        name: {"job": job}
        | outcome(store / job["job"] / f"run-{job['accepted_run']}", "data/ue0.npz")
        for name, job in jobs.items()
    }


def make_sweep():
    """Of four runs, leave two that are finished, one that is stopped and one that is not begun."""
    shared = {"data": "data/drives.npz", "bundle": "bundles/beamspace.bundle", "ues": 2}
    shared |= {"rounds": ROUNDS, "rate": 0.01}
    flags = [each for key, value in shared.items() for each in (f"--{key}", value)]
    runs = run("sweep", *flags, "--vary", "bits=4,8", "--seeds", 2, "--out", "sweep")["runs"]
    for row in runs[2:]:
        shutil.rmtree(Path("sweep", row["folder"]))
    train_until_stopped(Path("sweep", runs[2]["folder"]), **shared, bits=8, seed=0, in_process=True)
    for file in (*Path("sweep").glob("*.csv"), Path("sweep/plot.svg")):
        file.unlink()
    return runs


def record_federation(name, *flags, has_edge=False):
    """Record a whole run of one member, whose server had these flags."""
    flags = ["--ues", 1, "--rounds", 3, "--rate", 0.01, "--eval-every", 2, *flags]
    flags = [*map(str, flags), "--bundle", "bundles/beamspace.bundle"]
    server = start("server", "--listen", SERVER, *flags, "--out", f"trials/{name}")
    with recording(SERVER) as recorder:
        if has_edge:
            edge = start(
                "server", "--listen", EDGE, "--parent", recorder.address, "--name", "edge0"
            )
        result(agent("ue0", EDGE if has_edge else recorder.address))
        result(server)
        if has_edge:
            result(edge)
    (call,) = recorder.calls
    found = outcome(Path("trials", name), "data/ue0.npz")
    write_json(f"wire/{name}.json", {"flags": flags} | found | call)


def record_jobs():
    server = job_server("trials/recorded-jobs")
    with recording(SERVER) as recorder:
        ue, at = agent("ue0", recorder.address, "--submitters", "alice,local"), recorder.address
        job = run("job", "submit", "--server", at, "--ues", 1, "--rounds", 2, "--no-report")["job"]
        for line in (f"watch {job}", "list", f"fetch {job} --out trials/fetched"):
            run("job", *line.split(), "--server", at)
        end(server, ue)
    write_json("wire/jobs.json", recorder.calls)


def record_tuning():
    optimizer = start("optimizer", "--listen", "tcp://127.0.0.1:50153")
    front, back = (zmq.Context.instance().socket(kind) for kind in (zmq.ROUTER, zmq.DEALER))
    front.bind("tcp://127.0.0.1:50154")
    back.connect("tcp://127.0.0.1:50153")
    exchanges = []

    def relay():
        while True:
            *envelope, request = front.recv_multipart()
            back.send(request)
            front.send_multipart([*envelope, reply := back.recv()])
            exchanges.append({"request": text(request), "reply": text(reply)})

    threading.Thread(target=relay, daemon=True).start()
    for tuner in ("fedtune", "priced"):
        tuning = {"tuner": tuner, "optimizer": "tcp://127.0.0.1:50154", "target": "gain=0.999"}
        settings = STOPPED_RUNS["tuned"] | tuning | {"edges": 0, "rounds": ROUNDS}
        fedbeam.train(out=f"trials/{tuner}", in_process=True, **settings)
    run("analytics", "--optimizer", "tcp://127.0.0.1:50154")
    end(optimizer)
    write_json("wire/tuning.json", exchanges)


def fill(message, chosen=None):
    """Give every field a value made from its number; of a oneof, only the `chosen` field."""
    for field in message.DESCRIPTOR.fields:
        oneof, number = field.containing_oneof, field.number
        if oneof and len(oneof.fields) > 1 and field is not chosen:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            entries = getattr(message, field.name)
            if field.message_type.fields_by_name["value"].message_type:
                fill(entries["key"])
            else:
                entries["key"] = field.name
        elif field.message_type:
            inner = getattr(message, field.name)
            fill(inner.add() if field.is_repeated else inner).SetInParent()
        else:
            value = {
                field.TYPE_STRING: field.name,
                field.TYPE_BYTES: field.name.encode(),
                field.TYPE_BOOL: True,
                field.TYPE_FLOAT: number + 0.5,
                field.TYPE_DOUBLE: number + 0.25,
                field.TYPE_SINT32: -number,
            }.get(field.type, number)
            if field.is_repeated:
                getattr(message, field.name).extend([value, value])
            else:
                setattr(message, field.name, value)
    return message


def make_messages():
    """Write every kind of message with every field set, also those that no recording holds."""
    samples = []
    for module in (federation_pb2, jobs_pb2, tuning_pb2):
        for name, kind in module.DESCRIPTOR.message_types_by_name.items():
            choices = [field for one in kind.oneofs if len(one.fields) > 1 for field in one.fields]
            for chosen in choices or [None]:
                message = fill(getattr(module, name)(), chosen)
                samples.append(
                    {"module": module.__name__, "kind": name}
                    | {"bytes": text(message.SerializeToString())}
                    | {"fields": MessageToDict(message, preserving_proto_field_name=True)}
                )
    write_json("wire/messages.json", samples)


def make_payloads():
    sizes, rng = [1, 7, 600], np.random.default_rng(0)
    arrays = {"sizes": sizes, "values": rng.normal(size=sum(sizes)).astype(np.float32)}
    for keep in (1, 0.25, 0.002):
        for bits in (*range(1, 9), 32):
            codec = make_codec(sizes, bits, keep)
            payload = codec.encode(arrays["values"], None)
            arrays[f"payload {bits} {keep}"] = np.frombuffer(payload, np.uint8)
            arrays[f"decoded {bits} {keep}"] = codec.decode(payload)
    np.savez_compressed("wire/payloads.npz", **arrays)


def tidy():
    """Drop the pictures, which nothing reads, and make paths relative, but for the sweep's runs."""
    shutil.rmtree("trials")
    for page in list(Path().rglob("report.html")):
        shutil.rmtree(page.with_name("figures"))
        page.unlink()
    for file in (*Path().rglob("*.toml"), *Path().rglob("summary.json")):
        if not file.match("sweep/runs/*/*"):
            up = os.path.relpath(WORK, file.parent)
            file.write_text(file.read_text().replace(str(WORK), up))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    WORK.mkdir()
    os.chdir(WORK)
    make_data()
    make_certificates()
    expected = {"runs": make_runs() | {"served": make_server_run()}}
    write_json("expected.json", expected | {"jobs": make_jobs(), "sweep": make_sweep()})
    record_federation("dense")
    record_federation("sparse", "--bits", 1, "--keep", 0.25, "--downlink-keep", 0.5)
    record_federation("edge", "--edges", 1, "--edge-rounds", 2, has_edge=True)
    record_jobs()
    record_tuning()
    make_messages()
    make_payloads()
    tidy()
    shutil.move(WORK, target)
