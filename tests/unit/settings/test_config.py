"""Settings of absurd size are refused quickly and by name, and no terminal's encoding is fatal."""

import os
import tracemalloc

import pytest
from support import fedbeam

from fedbeam.errors import InputError
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import load_settings, read_json_settings

DIGITS = "9" * 5000


def load(tmp_path, text):
    (config := tmp_path / "site.toml").write_text(text, encoding="utf-8")
    return load_settings(TrainSettings, config, {})


@pytest.mark.parametrize("part", [".a", " . a", '."a.b"', ".'a'", '."\\""'])
@pytest.mark.parametrize("line", ["a{} = 1", "[a{}]", "[[a{}]]", "rounds = {{a{} = 1}}"])
def test_a_long_dotted_key_is_refused_before_it_is_parsed(tmp_path, line, part):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="long dotted key in line 2"):
            load(tmp_path, "seed = 1\n" + line.format(part * 3000))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak_bytes < 5e6  # Parsing the first of these takes 36 MB.


def test_a_choice_may_be_typed_in_full_width_letters(tmp_path):
    assert load(tmp_path, 'model = "\uff2d\uff2c\uff30"').model == "mlp"


def test_many_dots_in_values_and_comments_are_no_key(tmp_path):
    speeds = [1.5] * 100

    settings = load(tmp_path, f"# {'.' * 80}\nue_speed = {speeds}\ndata = '{'../' * 40}v1.2.3.npz'")

    assert list(settings.ue_speed) == speeds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"rounds = {DIGITS}", "too many digits"),
        (f"rounds = 0x{DIGITS}", "'rounds' in .* too many digits"),
        (f"eval_every = 0x{DIGITS}", "'eval_every' in .* too large"),
        (f"format_version = 0x{DIGITS}", "has format a number with too many digits"),
        (f"rounds = {'[' * 5000}{']' * 5000}", "nested too deeply"),
        (f"{'a' * 80_000} = 1", "is not a setting"),
        ("rounds =\N{NO-BREAK SPACE}3", "line 1.*no-break space"),
    ],
    ids=range(7),
)
def test_an_unreadable_config_gets_a_short_message(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load(tmp_path, text)

    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize("value", [DIGITS, 16**5000, [16**5000], "9" * 400, 10**400], ids=range(5))
def test_no_setting_takes_an_absurd_number(value):
    for key in TrainSettings.model_fields:
        try:
            taken = getattr(TrainSettings.parse({key: value}), key)
        except InputError as error:
            assert len(str(error)) < 600, key  # noqa: PT017
        else:  # It is the name of a file or of a column, which is looked for later.
            assert str(taken) in (value, str((value,))), key
            assert key not in ("array", "beams")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{{"rounds": {DIGITS}}}', "too many digits"),
        ("[" * 100_000, "nested too deeply"),
        ("{", "no JSON object"),
        ("[]", "a JSON object"),
        (" " * (1 << 20) + "{}", "under 1 MiB"),
    ],
    ids=range(5),
)
def test_absurd_json_settings_are_refused_with_their_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_json_settings(text)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_survives_a_stream_that_lacks_its_characters(tmp_path, encoding):
    options = {"env": os.environ | {"PYTHONIOENCODING": encoding}, "errors": "replace"}

    assert "--steering-sign" in fedbeam("train", "--help", **options).stdout
    fedbeam("data", "generate", "--array", 16, "--out", data := tmp_path / "信道.npz", **options)
    assert "16" in fedbeam("data", "inspect", data, **options).stdout
