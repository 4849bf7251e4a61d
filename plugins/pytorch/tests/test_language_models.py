"""Tiny, random language models of transformers, compiled with no example, against eager mode."""

import copy
import json

import numpy as np
import pytest
import torch

import ferrule

pytestmark = [pytest.mark.pretrained, pytest.mark.filterwarnings("default")]

FEEDS = (1, 6, 1, 1, 9, 1, 2, 1)
TEXT = torch.randint(3, 90, (1, sum(FEEDS)), generator=torch.Generator().manual_seed(0))
TINY = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
ATTENDING = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 5},
    "gemma2": {"sliding_window": 5, "attn_logit_softcapping": 0.7},
    "gpt_oss": {"sliding_window": 5, **EXPERTS},
    "mixtral": EXPERTS,
    "deepseek_v3": {
        "num_key_value_heads": 6,
        "kv_lora_rank": 12,
        "q_lora_rank": 10,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 4,
        "v_head_dim": 6,
        "first_k_dense_replace": 1,
        "n_group": 2,
        "n_routed_experts": 8,
        "topk_group": 1,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
}
RECURRENT = {
    "mamba": {"state_size": 4},
    "mamba2": {"num_heads": 12, "state_size": 4, "n_groups": 2, "chunk_size": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 6,
    },
    "rwkv": {"rescale_every": 1},
}


def tiny(kind, **settings):
    import transformers  # noqa: PLC0415

    settings = TINY | (ATTENDING | RECURRENT).get(kind, {}) | settings
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    net = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in net.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.15)
    return net


def whole(net):
    return copy.deepcopy(net)(TEXT, use_cache=False).logits


def in_pieces(model):
    session = model.session()
    return torch.cat([session(piece).logits for piece in TEXT.split(FEEDS, dim=1)], dim=1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ATTENDING | RECURRENT)
def test_any_lengths_give_the_scores_of_the_whole_text_and_leave_the_source_alone(kind):
    net = tiny(kind).train()
    weights, settings = copy.deepcopy(net.state_dict()), copy.deepcopy(vars(net.config))
    model = ferrule.compile(net, state="auto")
    assert net.training
    assert vars(net.config) == settings
    torch.testing.assert_close(net.state_dict(), weights, atol=0, rtol=0)
    assert_close(in_pieces(model), whole(net.eval()))


@pytest.mark.parametrize("kind", ATTENDING)
def test_a_cache_is_only_appended_to_so_that_a_decoder_can_rewind(kind):
    net, text = tiny(kind), TEXT[0].tolist()
    decoder = ferrule.Decoder(ferrule.compile(net, state="auto"))
    decoder.feed(text[:9] + text)
    decoder.rewind(9)
    assert_close(torch.tensor(decoder.feed(text[9:])), whole(net)[0, -1])


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "dynamic", "factor": 4.0},
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8},
        {
            "rope_type": "llama3",
            "factor": 4.0,
            "original_max_position_embeddings": 7,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
        },
        {
            "rope_type": "longrope",
            "factor": 4.0,
            "original_max_position_embeddings": 8,
            "short_factor": [1.0, 1.1, 1.2, 1.3],
            "long_factor": [2.0, 3.0, 4.0, 5.0],
        },
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_rotary_scaling_follows_eager_generation_past_its_threshold(rope):
    net = tiny("llama", max_position_embeddings=8, rope_parameters={"rope_theta": 100.0, **rope})
    eager, cache, expected = copy.deepcopy(net), None, []
    for piece in TEXT.split(FEEDS, dim=1):
        logits, cache = eager(piece, past_key_values=cache, use_cache=True).to_tuple()
        expected.append(logits)
    model = ferrule.compile(net, state="auto")
    assert_close(in_pieces(model), torch.cat(expected, dim=1))
    assert_close(torch.tensor(ferrule.Decoder(model).feed(TEXT[0].tolist())), whole(net)[0, -1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "mamba2"])
def test_16_bit_checkpoints_are_at_least_as_accurate_as_in_eager_mode(kind, dtype):
    net = tiny(kind).to(dtype)
    exact = whole(copy.deepcopy(net).float())
    actual = in_pieces(ferrule.compile(net, state="auto"))
    assert actual.dtype == torch.float32
    assert (actual - exact).norm() <= (whole(net) - exact).norm()


def test_only_the_chosen_experts_are_gathered_and_tied_weights_are_one_constant():
    graph = ferrule.import_model(tiny("mixtral", tie_word_embeddings=True), state="auto")
    constants = {x for node in graph.body for x in node.inputs if x.is_constant}
    assert [x.name for x in constants if 97 in x.shape] == ["model.embed_tokens.weight"]
    experts = [x for x in constants if ".experts." in x.name]
    assert len(experts) == 4
    for weights in experts:
        [gather] = weights.users
        [product] = gather.output.users
        assert (product.op.mnemonic, product.inputs[1]) == ("matmul", gather.output)


def hooked(change):
    net = tiny("llama")
    net.model.norm.register_forward_hook(lambda module, _, y: change(module, y))
    return net


def test_both_sides_of_a_branch_on_a_length_are_kept():
    net = hooked(lambda _, y: y * 2 if y.shape[1] > 8 else y)
    model = ferrule.compile(net, state="auto")
    for length in 8, 9:
        assert_close(model.session()(TEXT[:, :length]).logits, net(TEXT[:, :length]).logits)


def test_lengths_that_were_not_traced_are_refused_in_the_run():
    model = ferrule.compile(hooked(lambda _, y: y * 2 if y.shape[1] > 99 else y), state="auto")
    session = model.session()
    with pytest.raises(ferrule.InputError, match=r"longer than .*test_language_models"):
        session(torch.ones(1, 100, dtype=torch.int64))
    with pytest.raises(ferrule.InputError):
        session(TEXT[:, :0])
    assert_close(session(TEXT).logits, whole(tiny("llama")))


def counting(module, y):
    module.calls = getattr(module, "calls", 0) + 1
    return y


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, y: y if y.sum() > 0 else y + 0, "depends on the values in a tensor"),
        (lambda _, y: torch.stack([row for row in y[0]])[None], "too many paths"),  # noqa: C416
        (lambda _, y: y + y.mean(1, keepdim=True), "may not be causal"),
        (counting, "model.norm.calls"),
    ],
)
def test_what_cannot_be_compiled_faithfully_is_refused(change, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.compile(hooked(change), state="auto")


def test_a_language_model_without_state_or_example_is_told_of_both():
    with pytest.raises(ferrule.InputError, match=r'state="auto".*`example`'):
        ferrule.compile(tiny("llama"))


@pytest.mark.parametrize("kind", ["mistral", "mamba2"])
def test_verify_and_saving(kind, tmp_path):
    net = tiny(kind)
    assert ferrule.verify(net, state="auto").ok
    ferrule.compile(net, state="auto").save(tmp_path / "lm.ferrule")
    loaded = ferrule.load(tmp_path / "lm.ferrule")
    assert_close(torch.tensor(ferrule.Decoder(loaded).feed(TEXT[0].tolist())), whole(net)[0, -1])


def test_a_folder_is_read_quietly_and_its_path_is_not_kept(tmp_path, capfd):
    net = tiny("llama", max_position_embeddings=77)
    net.generation_config.eos_token_id = [2, 5]
    net.save_pretrained(tmp_path)
    capfd.readouterr()
    model = ferrule.compile(tmp_path, state="auto")
    assert capfd.readouterr() == ("", "")
    assert model.metadata == {"eos_token_id": "[2, 5]", "context_length": "77"}
    np.testing.assert_allclose(in_pieces(model), whole(net), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks the weight 'model.layers.2"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "trust=True"),
        ({"model_type": "vit"}, "cannot load .* as a causal language model"),
    ],
)
def test_a_folder_that_cannot_be_loaded_whole_is_refused(settings, message, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    (tmp_path / "mine.py").write_text("raise SystemExit('the folder has run its code')")
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.compile(tmp_path, state="auto")


def test_results_and_keywords_follow_transformers_where_an_example_is_given():
    net = tiny("llama")
    example = {"input_ids": TEXT, "use_cache": False}
    results = ferrule.compile(net, example=example)(TEXT, return_dict=True)
    assert results[0] is results.logits
    assert_close(results[0], whole(net))
