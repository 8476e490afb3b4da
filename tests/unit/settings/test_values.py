"""Settings from flags and from TOML, and back."""

from hypothesis import given
from hypothesis import strategies as st

from fedbeam.errors import InputError
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import dump_settings, load_settings


def test_flags_override_a_config_whose_paths_start_at_its_own_folder(tmp_path):
    config = tmp_path / "site.toml"
    config.write_bytes(
        b'\xef\xbb\xbfRounds = 7\r\nlocal-steps = "3"\r\nmodel = "MLP"\r\ndata = "h.npz"\r\n'
    )

    settings = load_settings(TrainSettings, config, {"rounds": "9"})

    assert (settings.rounds, settings.local_steps, settings.model) == (9, 3, "mlp")
    assert settings.data == tmp_path / "h.npz"


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "rate": st.floats(1e-12, 1e6),
            "seed": st.integers(0, 2**63 - 1),
            "array": st.sampled_from([64, "8X4", "1x16"]),
            "train_snr_db": st.lists(st.floats(-50, 50), min_size=1, max_size=3),
            "target": st.sampled_from(["gain=0.93", "Top1 = .8"]),
            "in_process": st.booleans(),
        },
    )
)
def test_stored_settings_read_back_the_same(tmp_path_factory, values):
    settings, path = TrainSettings.parse(values), tmp_path_factory.mktemp("toml") / "run.toml"

    path.write_text(dump_settings(settings, set(TrainSettings.model_fields)))

    assert load_settings(TrainSettings, path, {}).model_dump() == settings.model_dump()


@given(
    st.sampled_from(sorted(TrainSettings.model_fields)),
    st.text(max_size=12) | st.floats() | st.lists(st.integers()),
)
def test_any_value_is_taken_or_refused_by_name(key, value):
    try:
        settings = TrainSettings.parse({key: value})
    except InputError as error:
        assert "--" in str(error)  # noqa: PT017
    else:
        assert key in settings.given()
