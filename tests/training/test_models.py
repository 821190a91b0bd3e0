"""Reading models, and counting their parameters."""

import csv
import dataclasses
import itertools
import json
import math

import pytest

import costmodel
from costmodel.studies.architecture.attention import Attention
from costmodel.studies.architecture.families import FAMILIES, family_defaults
from costmodel.studies.architecture.inline import KINDS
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
    assert dataclasses.replace(read_model(path), name=name) == read_model(name)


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
        ({"model_type": "mamba"}, 'config.json: the architecture "mamba" is not understood.*write it inline'),
        ({"model_type": None}, "there is no model_type"),
        ({"hidden_size": None}, 'needs "hidden_size"'),
        ({"num_key_value_heads": 5}, "5 heads of keys and values do not divide 32"),
        ({"num_experts_per_tok": 200}, "goes to 200 experts, but there are 128"),
        ({"num_local_experts": 64}, "num_experts and num_local_experts name the same thing, and differ"),
        ({"head_dim": None, "num_attention_heads": 4096}, "4096 heads are too many"),
        ({"model_type": "gpt_oss", "layer_types": ["full_attention"]}, "1 entries, and the model has 48"),
        ({"model_type": "gpt_oss", "layer_types": ["ring"] * 48}, 'an entry of layer_types is "ring"'),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "MX"}, 'hybrid_override_pattern is "X"'),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": ""}, "must list 1 to 10,000 layers"),
        ({"model_type": "glm_moe_dsa", "index_topk_freq": 4}, "index_topk_freq is 4, which is not modelled"),
        ({"text_config": {"model_type": "mllama_text_model"}}, '"mllama_text_model" is not understood'),
        ({"text_config": 3}, 'text_config is "3"'),
        ({"model_type": "qwen3"}, "num_experts is 128, which is not modelled"),
        ({"architectures": ["Qwen3MoeForTokenClassification"]}, '"Qwen3MoeForTokenClassification" is not'),
        ({"moe_layer_freq": 2}, "moe_layer_freq is 2, which is not modelled"),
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


def correction_biases(model):
    """Checkpoints hold these, and transformers does not count them. gpt-oss's router has a plain bias."""
    routing = model.routing
    return model.routed_layers * model.experts if routing and routing.router_bias and not routing.bias else 0


def test_every_current_config_has_the_count_of_transformers(samples):
    with (samples / "current_models" / "index.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 60
    for row in rows:
        model = read_model(samples / "current_models" / row["file"])
        if row["parameters"]:
            assert model.parameters - correction_biases(model) == int(row["parameters"]), row["file"]


COUNTED_BY_TRANSFORMERS = {
    "deepseek-v3.2": 671_877_929_216,
    "deepseek-v4-flash": 284_332_230_231,
    "deepseek-v4-pro": 1_572_997_179_491,
    "gemma3-27b": 27_009_346_304,
    "glm-4.5": 352_797_814_784,
    "gpt-oss-20b": 20_914_757_184,
    "gpt-oss-120b": 116_829_156_672,
    "kimi-k2": 1_026_408_209_408,
    "llama2-7b": 6_738_415_616,
    "llama2-70b": 68_976_648_192,
    "llama4-maverick": 400_711_848_960,
    "llama4-scout": 107_769_861_120,
    "minimax-m2.5": 228_689_748_992,
    "mistral-7b": 7_241_732_096,
    "mixtral-8x22b": 140_620_634_112,
    "nemotron3-nano": 31_577_937_344,
    "nemotron3-super": 120_668_687_360,
    "qwen3-8b": 8_190_735_360,
    "qwen3-32b": 32_762_123_264,
    "qwen3-next-80b": 79_674_391_296,
}


@pytest.mark.parametrize("name", COUNTED_BY_TRANSFORMERS)
def test_a_current_shipped_model_has_the_count_of_transformers(name):
    model = read_model(name)
    assert model.parameters - correction_biases(model) == COUNTED_BY_TRANSFORMERS[name]


def test_a_users_own_folder_keeps_its_name_when_such_a_model_is_shipped(tmp_path):
    for name in ("qwen3-8b", "llama3-8b", "kimi-k2"):
        (tmp_path / name).mkdir()
    for name in ("qwen3-8b", "llama3-8b"):
        (tmp_path / name / "config.json").write_text('{"model_type": "gpt2"}')
    assert read_model("qwen3-8b", tmp_path).layers == 12
    assert read_model("llama3-8b", tmp_path).layers == 32  # A reserved name.
    assert read_model("kimi-k2", tmp_path).layers == 61  # The folder holds no model.


SMALL_DEEPSEEK = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "intermediate_size": 4096,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
}


def small_deepseek(*sizes):
    keys = (
        "num_hidden_layers vocab_size moe_intermediate_size n_routed_experts num_experts_per_tok q_lora_rank"
    )
    return SMALL_DEEPSEEK | dict(zip(keys.split(), sizes, strict=True))


def test_a_null_query_rank_means_one_matrix_for_queries():
    assert read_model(small_deepseek(6, 20000, 512, 16, 2, None)).parameters == 196_966_224


def test_a_renamed_type_is_known_by_its_class():
    config = small_deepseek(5, 24000, 256, 32, 4, 384) | {"model_type": "a_new_name"}
    assert read_model(config).parameters == 173_225_600


def test_the_decoder_of_a_multimodal_model_is_its_text_config():
    config = {"model_type": "a_new_name", "text_config": small_deepseek(7, 30000, 512, 12, 2, 256)}
    assert read_model(config).parameters == 205_743_816
    assert read_model(config | {"tie_word_embeddings": True}).parameters == 205_743_816 - 30000 * 1024
    assert read_model({"model_type": "gemma3", "text_config": {"num_hidden_layers": 6}}).vocab == 262208
    with pytest.raises(InputError, match='needs "text_config"'):
        read_model({"model_type": "mistral3", "vision_config": {}})


def test_a_key_that_is_left_out_takes_its_default_and_a_null_one_does_not():
    def attention(**keys):
        return read_model({"hidden_size": 2048, **keys}).stack[0][0]

    assert attention(model_type="qwen3").head_dim == 128
    assert attention(model_type="qwen3_moe").head_dim == 2048 / 32
    assert attention(model_type="mistral").kv_heads == 8
    assert attention(model_type="mistral", num_key_value_heads=None).kv_heads == 32
    assert attention(model_type="mistral").window == 4096
    assert attention(model_type="mistral", sliding_window=None).window == 0
    assert attention(model_type="llama", sliding_window=128).window == 0  # Llama has no such key.
    assert read_model({"model_type": "mixtral", "num_experts": 4}).experts == 4
    assert read_model({"model_type": "gpt2", "num_hidden_layers": 3}).layers == 3


def outline(model):
    """A letter for each block: a, w and c for full, windowed and chunked attention, else its kind's first."""

    def letter(block):
        if isinstance(block, Attention):
            return "w" if block.window else "c" if block.chunk else "a"
        return type(block).__name__[0]

    return " ".join("".join(map(letter, layer)) for layer in model.stack)


@pytest.mark.parametrize(
    ("kind", "keys", "layers"),
    [
        ("gemma2", {}, "wM aM wM aM"),
        ("gemma3_text", {"sliding_window_pattern": 3}, "wM wM aM wM"),
        ("gpt_oss", {"layer_types": ["full_attention"] + ["sliding_attention"] * 3}, "aE wE wE wE"),
        ("llama4_text", {"interleave_moe_layer_step": 2}, "cM cE cM aE"),
        ("llama4_text", {"no_rope_layers": [0, 1, 1, 1], "moe_layers": [0]}, "aE cM cM cM"),
        ("qwen2", {"max_window_layers": 3}, "aM aM aM aM"),
        ("qwen2", {"max_window_layers": 3, "use_sliding_window": True}, "aM aM aM wM"),
        ("qwen2_moe", {"use_sliding_window": True, "max_window_layers": 2}, "wE aE aE aE"),
        ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [1]}, "aM aM aM aE"),
        ("qwen3_next", {}, "LE LE LE aE"),
        ("deepseek_v32", {}, "SM SM SM SE"),
        ("nemotron_h", {"hybrid_override_pattern": "E*E"}, "E a E"),
    ],
)
def test_layers_keep_their_order(kind, keys, layers):
    assert outline(read_model({"model_type": kind, "num_hidden_layers": 4, **keys})) == layers


def written_inline(model):
    kinds = {kind: name for name, kind in KINDS.items()}
    names = {block: f"block{index}" for index, block in enumerate(model.blocks)}
    blocks = {
        name: {"kind": kinds[type(block)], **dataclasses.asdict(block)} for block, name in names.items()
    }
    for keys in blocks.values():
        del keys["hidden"]
    layers = [
        {"repeat": len(list(run)), "layers": [[names[block] for block in layer]]}
        for layer, run in itertools.groupby(model.stack)
    ]
    keys = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    del keys["stack"], keys["checkpoint"]  # The dtypes of weights are keys of a serving block.
    return keys | {"blocks": blocks, "layers": layers}


@pytest.mark.parametrize("kind", sorted(family_defaults().keys() | FAMILIES.keys()))
def test_the_inline_form_says_all_that_a_config_can(kind):
    model = read_model({"model_type": kind} | ({"num_experts_per_tok": 6} if kind == "deepseek_v2" else {}))
    assert read_model(written_inline(model)) == model


def test_sizes_in_place_may_have_a_window_shared_experts_and_dense_layers():
    sizes = {"layers": 3, "hidden": 64, "heads": 4, "vocab": 10, "ffn": 32, "experts": 4, "top_k": 2}
    model = read_model(sizes | {"window": 8, "shared_experts": 2, "dense_layers": 1, "dense_ffn": 100})
    assert outline(model) == "wM wE wE"
    mlps = 2 * 64 * (100 + 2 * (4 + 2) * 32) + 2 * 64 * 4
    assert model.parameters == 3 * (4 * 64 * 64 + 2 * 64) + mlps + 2 * 10 * 64 + 64


BLOCKS = {"attention": {"heads": 4}, "mlp": {"ffn": 128}}
ROUTED = {"kind": "experts", "experts": 4, "top_k": 1, "ffn": 8}
COMPRESSED = dict.fromkeys(("heads", "head_dim", "q_rank", "output_groups", "output_rank", "window"), 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": 4}, "with blocks, layers is a list"),
        ({"layers": [["atention"]]}, 'a block is "atention".*attention'),
        ({"layers": [[]]}, "a layer has no blocks"),
        ({"layers": [{"repeat": 9000, "layers": ["mlp", "mlp"]}]}, "more than 10,000 layers"),
        ({"heads": 4}, '"heads" is not a key of the model'),
        ({"blocks": {"local": {"heads": 4}}}, 'the block "local" needs "kind"'),
        ({"blocks": {"mlp": {"fnn": 4}}}, '"fnn" is not a key of the block "mlp"'),
        ({"blocks": {"mlp": {"ffn": 0}}}, "ffn is 0"),
        ({"blocks": {"attention": {"heads": 5}}}, "Give head_dim"),
        ({"blocks": {"attention": {"heads": 4, "window": 2, "chunk": 2}}}, "both a window and a chunk"),
        ({"blocks": {"a": ROUTED | {"top_groups": 2}}}, "2 groups of experts, but there are 0"),
        ({"blocks": {"a": ROUTED, "b": ROUTED | {"ffn": 9}}, "layers": ["a", "b"]}, "two different blocks"),
        ({"blocks": {"compressed_attention": COMPRESSED | {"top_keys": 2}}}, "an indexer needs all of"),
        ({"blocks": None, "layers": 2, "heads": 4, "dense_layers": 1}, 'dense_layers goes with "experts"'),
    ],
)
def test_a_faulty_inline_model_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        read_model({"hidden": 64, "vocab": 10, "blocks": BLOCKS, "layers": [["attention", "mlp"]]} | change)


@pytest.mark.parametrize("name", ["deepseek-v4-flash", "nemotron3-super", "qwen3-next-80b", "llama4-scout"])
def test_every_kind_of_block_trains(name):
    training = {
        "model": name,
        "seq": 16384,
        "global_batch": 64,
        "tp": 2,
        "cp": 2,
        "dp": 16,
        "ep": 16,
        "zero": 3,
    }
    study = {"machine": "dgx_h100", "hbm.capacity": "4 TiB", "training": training}
    row = costmodel.sweep(study, engine="rough").iloc[0]
    assert math.isfinite(row["time_s"])
    assert 0.01 < row["mfu"] < 0.6
