"""Reading models, and counting their parameters."""

import json

import pytest

from costmodel.studies.architecture_reader import read_model, shipped_models
from schedules.errors import InputError

PUBLISHED = {
    "llama3-8b": ("*3.1-8B", 8_030_261_248),
    "llama3-70b": ("*3.1-70B", 70_553_706_496),
    "llama3-405b": ("*3.1-405B", 405_853_388_800),
    "mixtral-8x7b": ("*8x7B*", 46_702_792_704),
    "qwen3-30b-a3b": ("*30B-A3B", 30_532_122_624),
    "qwen3-235b-a22b": ("*235B-A22B", 235_093_634_560),
    "deepseek-v3": ("*DeepSeek-V3", 671_026_419_200),
    "gpt2": ("*gpt2", 124_439_808),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_shipped_model_has_its_published_count(name):
    assert read_model(name.upper()).parameters == PUBLISHED[name][1]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_real_config_is_the_shipped_model(samples, name):
    (path,) = (samples / "models").glob(f"{PUBLISHED[name][0]}.config.json")
    assert read_model(path)._replace(name=name) == read_model(name)


def test_a_folder_stands_for_its_config_in_any_encoding(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(dict(shipped_models()["gpt2"])), "utf-16")
    assert read_model(tmp_path).parameters == PUBLISHED["gpt2"][1]


def test_the_count_of_experts_may_have_either_name():
    config = {**shipped_models()["qwen3-30b-a3b"], "num_experts": None, "num_local_experts": 128}
    assert read_model(config).parameters == PUBLISHED["qwen3-30b-a3b"][1]


def test_sizes_in_place_are_counted():
    sizes = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "gated": True}
    assert read_model(sizes | {"vocab": 128256}).parameters == PUBLISHED["llama3-8b"][1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, 'config.json: the architecture "mamba" is not understood'),
        ({"model_type": None}, "there is no model_type"),
        ({"hidden_size": None}, 'needs "hidden_size"'),
        ({"num_key_value_heads": 5}, "5 heads of keys and values do not divide 32"),
        ({"num_experts_per_tok": 200}, "goes to 200 experts, but there are 128"),
        ({"num_key_value_heads": None}, 'needs "num_key_value_heads"'),
        ({"head_dim": None}, 'needs "head_dim"'),
        ({"model_type": "qwen3"}, "num_experts is 128, which is not modelled"),
        ({"architectures": ["Qwen3MoeForTokenClassification"]}, '"Qwen3MoeForTokenClassification" is not'),
        ({"mlp_only_layers": [0]}, "mlp_only_layers is .* not modelled"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, change, message):
    (path := tmp_path / "config.json").write_text(json.dumps({**shipped_models()["qwen3-30b-a3b"], **change}))
    with pytest.raises(InputError, match=message):
        read_model(path)


def test_a_wrong_name_or_file_says_so(tmp_path):
    with pytest.raises(InputError, match=r"neither a file nor a shipped model.*llama3-70b"):
        read_model("llama-70b")
    (path := tmp_path / "config.json").write_text("{")
    with pytest.raises(InputError, match="is not JSON"):
        read_model(path)
