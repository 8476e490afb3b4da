import numpy as np
import onnx
import pytest
import torch

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import export_model
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import Runtime, open_session
from fedbeam.errors import InputError
from fedbeam.models.compile.graphs import compile_network
from fedbeam.models.images import ImageNetwork
from fedbeam.models.network import build_network
from fedbeam.radio.arrays import AntennaArray
from fedbeam.run.bundles import obtain_bundle


def channel_spec(model, rows, columns, grid, codebook):
    return ModelSpec(
        model=model,
        kind="channel",
        input_shape=(rows * columns, 2),
        output_grid=grid,
        array=AntennaArray(num_rows=rows, num_columns=columns, sign=-1),
        codebook=codebook,
    )


def image_spec(model, shape):
    return ModelSpec(model=model, kind="image", input_shape=shape, output_grid=(10,))


# Other tests need these shapes too, so the suite compiles each only once.
BEAM_SPECS = {
    "beamspace": channel_spec("beamspace", 1, 100, (360,), "angle"),
    "beamspace-dft": channel_spec("beamspace", 1, 100, (100,), "dft"),
    "beamspace-2d": channel_spec("beamspace", 8, 8, (8, 8), "dft"),
    "mlp": channel_spec("mlp", 1, 16, (16,), "dft"),
    "flhb": channel_spec("flhb", 1, 16, (16,), "dft"),
    "flhb-odd": channel_spec("flhb", 1, 21, (16,), "angle"),
}
SPECS = BEAM_SPECS | {
    "cnn": image_spec("cnn", (1, 28, 28)),
    "dense": image_spec("dense", (1, 28, 28)),
    "resnet18": image_spec("resnet18", (3, 32, 32)),
}


def compiled(spec):
    """Return a bundle and its network. ResNet-18 is cut short: all of it takes nearly a minute."""
    network = build_network(spec)
    if spec.model != "resnet18":
        return obtain_bundle(spec), network
    stem, relu, _, _, halving_block, *_, pool, flatten, _ = network.layers
    network = ImageNetwork(spec, stem, relu, halving_block, pool, flatten, torch.nn.Linear(128, 10))
    return compile_network(network, spec), network


def somewhat_trained(bundle, rng):
    """Layers that start from zero would hide the gradients of all that comes before them."""
    parameters = bundle.first_parameters(seed=1)
    return parameters + 0.01 * rng.standard_normal(len(parameters), dtype=np.float32)


def random_inputs(ports, batch_size, rng):
    shapes = {p.name: p.shape if p.is_table else (batch_size, *p.shape) for p in ports}
    return {name: rng.standard_normal(shape, dtype=np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("codebook", ["angle", "dft"])
@pytest.mark.parametrize("num_beams", [2, 8, 21, 360])
def test_beamspace_trains_the_function_with_which_it_predicts(num_beams, codebook):
    network = build_network(channel_spec("beamspace", 1, 16, (num_beams,), codebook))
    rng = np.random.default_rng(0)
    for parameter in network.parameters():
        parameter.data = torch.tensor(rng.standard_normal(parameter.shape, dtype=np.float32))
    inputs = {key: torch.tensor(x) for key, x in random_inputs(network.ports, 3, rng).items()}

    # The scores reach about 500, so this is a few roundings of float32.
    torch.testing.assert_close(
        network.training_scores(inputs), network.scores(inputs), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("name", SPECS)
def test_gradients_and_scores_are_torchs(name):
    spec, rng = SPECS[name], np.random.default_rng(0)
    bundle, network = compiled(spec)
    parameters, session = somewhat_trained(bundle, rng), open_session(bundle.gradient_graph)
    torch.nn.utils.vector_to_parameters(torch.tensor(parameters), network.parameters())
    for batch_size in (1, 5):
        inputs = random_inputs(network.training_ports, batch_size, rng)
        if "image" in inputs:
            inputs["image"] = 64 + 80 * inputs["image"]
        target = rng.dirichlet(np.ones(spec.num_classes), batch_size).astype(np.float32)
        tensors = {key: torch.tensor(value) for key, value in inputs.items()}
        loss = torch.nn.functional.cross_entropy(
            network(tensors, True)["scores"], torch.tensor(target)
        )
        expected = torch.autograd.grad(loss, list(network.parameters()))

        ours, gradient = session.run(None, inputs | bundle.layers(parameters) | {"target": target})
        scores = Runtime(bundle, {}).scores(parameters, inputs)

        assert ours == pytest.approx(loss.item(), rel=1e-5)
        for mine, torchs in zip(bundle.layers(gradient).values(), expected, strict=True):
            # float32 rounding; in a deep net it also flips the odd ReLU that sits at 0.
            limit = 1e-2 if name == "resnet18" else 1e-4
            assert np.linalg.norm(mine - torchs.numpy()) <= limit * torchs.norm().item() + 1e-5
        plain = {port.name: tensors[port.name] for port in network.ports}
        np.testing.assert_allclose(
            scores, network(plain, False)["scores"].detach(), rtol=1e-3, atol=1e-4
        )


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        (SPECS["beamspace"], 514),
        (channel_spec("flhb", 1, 100, (360,), "angle"), 1_963_112),
        (SPECS["resnet18"], 11_173_962),
    ],
)
def test_the_models_have_their_published_sizes(spec, size):
    assert sum(values.numel() for values in build_network(spec).parameters()) == size


@pytest.mark.parametrize("name", BEAM_SPECS)
def test_an_exported_model_ignores_scale_and_phase_and_marks_rows_without_signal(name):
    spec, rng = SPECS[name], np.random.default_rng(1)
    bundle = obtain_bundle(spec)
    tables = random_inputs([p for p in build_network(spec).ports if p.is_table], 0, rng)
    exported = export_model(bundle, somewhat_trained(bundle, rng), tables, {})
    session = open_session(exported)
    h = rng.standard_normal((20, spec.input_shape[0], 2)) @ [1, 1j]
    h[:10, 0] = 0  # A dead first antenna must not break the phase reference.

    def run(channels):
        pairs = np.stack([channels.real, channels.imag], axis=-1).astype(np.float32)
        return session.run(["beam", "scores"], {"channel": pairs})

    beams, scores = run(h)
    for factor in (1e-9, 1e3 * np.exp(2j), -1e-20):
        np.testing.assert_allclose(run(h * factor)[1], scores, atol=1e-3)
    h[0], h[1, 3], h[2, -1] = 0, np.nan, np.inf
    assert run(h)[0].tolist() == [-1, -1, -1, *beams[3:]]
    model = onnx.load_from_string(exported)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [18])
    assert b".py" not in bundle.inference_graph + bundle.gradient_graph


def test_a_bundle_survives_packing_and_a_cut_one_is_refused():
    bundle = obtain_bundle(SPECS["mlp"])
    packed = bundle.to_bytes()

    assert Bundle.from_bytes(packed).to_bytes() == packed
    assert (bundle.first_parameters(1) != bundle.first_parameters(2)).mean() > 0.9
    with pytest.raises(InputError, match="cannot be read"):
        Bundle.from_bytes(packed[:-100])
