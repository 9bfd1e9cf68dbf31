"""The instruments on a `TransformerBridge`: our own, and small ones of published architectures."""

import pytest
import torch
import transformers
from built import RunningMax, scrambled
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.testing import assert_close

from circuitclaims import Pretrained, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.measure import (
    MLP,
    Experiment,
    Head,
    Neuron,
    Residual,
    Subspace,
    accuracy,
    attention_pattern,
    averaged_embeddings,
    circuits,
    composition_drop,
    edges,
    head_logits,
    ov_circuit,
    qk_circuit,
)

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
SIZES = {"vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SPECIAL = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
ARCHITECTURES = {
    "GPT2": {},
    "GPTNeoX": {"intermediate_size": 8, "rotary_pct": 0.5},
    "Llama": {"intermediate_size": 8, "num_key_value_heads": 2},
    "Gemma2": {"intermediate_size": 8, "num_key_value_heads": 4, "head_dim": 4},
    "Olmo2": {"intermediate_size": 8, "num_key_value_heads": 4},
    "GPTJ": {"rotary_dim": 2},
    "OPT": {"ffn_dim": 8, "word_embed_proj_dim": 8, "pad_token_id": 0},
}
TOKENS = torch.randint(1, 8, (40, 6), generator=torch.Generator().manual_seed(0))
OTHER = TOKENS.flip(0)
plain = pytest.mark.parametrize("name", ["GPT2", "GPTNeoX", "Llama"])


@pytest.fixture
def bridge(name, tmp_path):
    config = getattr(transformers, f"{name}Config")(**SIZES | SPECIAL | ARCHITECTURES[name])
    torch.manual_seed(0)
    module = transformers.AutoModelForCausalLM.from_config(config)
    for weight in module.parameters():
        weight.data += torch.randn_like(weight) * (0.3 if weight.ndim > 1 else 0.1)
    module.save_pretrained(tmp_path)
    vocabulary = {word: index for index, word in enumerate(["<s>", *"abcdefg"])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<s>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = {"bos_token": "<s>", "eos_token": "<s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **ends).save_pretrained(tmp_path)
    return load_model(Pretrained("little", tmp_path))


def on(bridge):
    return Experiment(bridge, TOKENS, TOKENS[:, 0], metric="logit_difference", wrong=TOKENS[:, 1])


@pytest.mark.parametrize("norm", ["none", "ln", "lnpre", "rms"])
def test_a_bridge_measures_as_its_model_does(norm):
    model = scrambled(RunningMax(), 1, 0.5, n_layers=2, n_heads=2, d_model=8, d_mlp=12, norm=norm)
    tokens, answers = model.held_out()
    examples, bridge = {"tokens": tokens, "answers": answers}, model.lens()
    for instrument in (
        lambda m: accuracy(m, **examples),
        lambda m: [composition_drop(m, path, **examples) for path in "qkv"],
        lambda m: attention_pattern(m, tokens, 1),
        lambda m: head_logits(m, tokens, 1, position=2),
        lambda m: (qk_circuit(m, 1, 1), ov_circuit(m, 1, 1)),
        lambda m: attention_pattern(averaged_embeddings(m, [1, 2, 5]), tokens),
    ):
        assert_close(instrument(bridge), instrument(model), **CLOSE)
    assert_close(bridge.W_E, model.weights["embed.W_E"])


@pytest.mark.parametrize("name", ["GPT2", "GPTNeoX", "Llama", "Gemma2"])
def test_interventions_on_a_pretrained_model(bridge):
    experiment = on(bridge)
    intact, parts = experiment.intact(), [Residual(0), Head(0, 3), MLP(0)]
    along = {"to": Head(1, 2), "through": "q"}
    assert set(experiment.patch_each(parts, TOKENS, **along).values()) == {intact}
    assert intact not in experiment.patch_each(parts, OTHER, **along).values()
    changed = Experiment(bridge, OTHER, TOKENS[:, 0], metric="logit_difference", wrong=TOKENS[:, 1])
    assert experiment.patch(Residual(1), OTHER) == pytest.approx(changed.intact())
    # Nothing but the stream lies between the last MLP and the logits.
    direct = experiment.patch(MLP(1), OTHER, to=Residual(2))
    assert direct == pytest.approx(experiment.patch(MLP(1), OTHER))
    ablated = experiment.ablate(Head(1, 2), "zero")
    bridge.blocks[1].attn.W_O.data[2] = 0
    assert intact != pytest.approx(ablated) == experiment.intact()


@pytest.mark.parametrize("name", ["GPT2", "GPTNeoX", "Llama", "Gemma2"])
def test_neurons_and_subspaces_of_a_pretrained_model(bridge, name):
    experiment, width = on(bridge), 64 if name == "GPT2" else 8
    whole = experiment.patch(MLP(0), OTHER)
    assert whole != pytest.approx(experiment.intact())
    assert experiment.patch([Neuron(0, i) for i in range(width)], OTHER) == pytest.approx(whole)
    found = experiment.find_subspace(MLP(0), [6, 10], [OTHER, OTHER], steps=2)
    unfitted = [Subspace(MLP(0), subspace.basis) for subspace in found]
    assert experiment.patch(unfitted, OTHER) == pytest.approx(whole)


@plain
def test_edges_of_a_pretrained_model(bridge, name):
    experiment, heads = on(bridge), [Head(layer, head) for layer in (0, 1) for head in range(4)]
    nodes = [Residual(0), *heads, MLP(0), MLP(1), Residual(2)]
    assert experiment.keep(edges(nodes, nodes)) == pytest.approx(experiment.intact(), abs=1e-4)
    for sender, receiver in (Head(0, 1), Head(1, 2)), (Head(0, 1), MLP(1)), (Residual(0), MLP(0)):
        along = {"through": "q"} if isinstance(receiver, Head) else {}
        by_path = experiment.patch(sender, OTHER, to=receiver, **along)
        assert by_path != pytest.approx(experiment.intact(), abs=1e-5)
        assert experiment.patch(edges(sender, receiver, **along), OTHER) == pytest.approx(
            by_path, abs=1e-5
        )


@pytest.mark.parametrize(
    ("name", "edge", "message"),
    [
        ("GPTNeoX", edges(Head(0, 0), MLP(0)), "in parallel"),
        ("Llama", edges(MLP(0), Head(1, 0), "k"), "several heads share"),
        ("Gemma2", edges(MLP(0), MLP(1)), "plain residual stream"),
    ],
)
def test_an_edge_that_a_model_does_not_have_is_refused(bridge, edge, message):
    with pytest.raises(InputError, match=message):
        on(bridge).ablate(edge)


@pytest.mark.parametrize("name", ["GPT2"])
def test_edges_are_refused_where_a_head_cannot_be_given_its_own_stream(bridge):
    bridge.add_hook("blocks.1.attn.k.hook_in", lambda x, hook: 2 * x)
    with pytest.raises(InputError, match="a stream of their own"):
        on(bridge).ablate(edges(MLP(0), MLP(1)))


@pytest.mark.parametrize("leaks", [False, True])
def test_skipping_layers_changes_no_path(leaks):
    model = scrambled(RunningMax(), 1, 0.5, n_layers=5, n_heads=2, d_model=8, d_mlp=12, norm="ln")
    tokens, answers = model.held_out()
    bridge, passes, carried = model.lens(), [], {}

    def first_layer(x, hook):
        passes.append(1)
        carried["scale"] = 1

    bridge.add_hook("blocks.0.hook_mlp_out", first_layer)
    if leaks:
        bridge.add_hook("blocks.3.hook_resid_pre", lambda x, hook: x * carried.pop("scale", 2))
    senders, how = [Head(1, 0), MLP(1), Residual(2)], {"to": [Head(3, 1), MLP(2)]}
    expected, found = (
        Experiment(m, tokens, answers, metric="loss").patch_each(senders, tokens.flip(0), **how)
        for m in (model, bridge)
    )
    assert found == pytest.approx(expected)
    assert len(passes) == (11 if leaks else 2)
    assert not any("forward" in vars(block) for block in bridge.blocks)


@plain
def test_a_heads_logits_are_what_it_adds_under_the_same_divisor(name, bridge):
    _, cache = bridge.run_with_cache(TOKENS)
    final = cache["blocks.1.hook_resid_post"][:, -1]
    written = cache["blocks.0.attn.hook_z"][:, -1, 2] @ bridge.blocks[0].attn.W_O[2]
    # Alone, the output is normalised by its own size, and gets the bias.
    alone, bias = (bridge.unembed(bridge.ln_final(x[None]))[0] for x in (written, 0 * written))
    size = torch.norm if name == "Llama" else torch.std
    expected = (
        (alone - bias) * size(written, dim=1, keepdim=True) / size(final, dim=1, keepdim=True)
    )
    assert_close(head_logits(bridge, TOKENS)[:, 2].float(), expected, atol=1e-3, rtol=1e-3)


@plain
def test_composition_is_taken_from_one_input(bridge):
    examples = {"tokens": TOKENS, "answers": bridge(TOKENS).argmax(2)}
    written, value = [], []
    hooks = {
        "blocks.0.hook_attn_out": written.append,
        "blocks.1.hook_resid_pre": lambda stream: stream - written[0],
        "blocks.1.attn.hook_v": value.append,
    }
    accuracy(bridge, hooks, **examples)
    expected = 1 - accuracy(bridge, {"blocks.1.attn.hook_v": lambda _: value[0]}, **examples)
    assert composition_drop(bridge, "v", **examples) == expected > 0


@pytest.mark.parametrize("name", ["GPT2"])
def test_averaging_embeddings_leaves_a_tied_unembedding_and_the_original(bridge):
    before = bridge(TOKENS)
    averaged = averaged_embeddings(bridge, [1, 2])
    assert_close(averaged.W_U, bridge.W_U)
    assert_close(averaged(TOKENS), averaged(TOKENS.clamp(min=2)))
    assert not torch.allclose(averaged(TOKENS), before)
    assert torch.equal(bridge(TOKENS), before)


@pytest.mark.parametrize("name", ["GPT2"])
def test_a_large_vocabulary_needs_a_choice_of_tokens(bridge, monkeypatch):
    whole = ov_circuit(bridge, 1, 2), qk_circuit(bridge, 1, 2)
    monkeypatch.setattr(circuits, "MOST_TOKENS", 4)
    for table, instrument in zip(whole, (ov_circuit, qk_circuit), strict=True):
        assert_close(instrument(bridge, 1, 2, tokens=iter([5, 1])), table[[5, 1]][:, [5, 1]])
        with pytest.raises(InputError, match="all 8 tokens is too large"):
            instrument(bridge)


@pytest.mark.parametrize("name", ["GPT2"])
def test_padding_is_never_read_as_a_prompt(bridge):
    texts = ["a b c", "a b"]
    right, left = (bridge.to_tokens(texts, padding_side=side) for side in ("right", "left"))
    for measure in (lambda: Experiment(bridge, right, [1, 1]), lambda: head_logits(bridge, right)):
        with pytest.raises(InputError, match="end in padding"):
            measure()
    with pytest.raises(InputError, match="padded on the left"):
        Experiment(bridge, left, [1, 1])
    by_position = Experiment(bridge, right, torch.where(right > 0, 1, -100))
    assert len(by_position.scores()) == 5
    for how, at, cause in [("mean", 1, "mean"), ("resample", 1, "resample"), ("zero", -1, "at=-1")]:
        with pytest.raises(InputError, match=f"padding, which would be used for {cause}"):
            by_position.ablate(Head(0, 0), how, at=at)


@pytest.mark.parametrize(("name", "letter"), [("Llama", "k"), ("Llama", "v"), ("Olmo2", "q")])
def test_no_path_reaches_one_of_the_heads_that_share_an_input(bridge, letter):
    with pytest.raises(InputError, match=f"several heads share blocks.1.attn.hook_{letter}"):
        on(bridge).patch(Head(0, 0), OTHER, to=Head(1, 3), through=letter)


@plain
def test_the_tables_use_the_keys_and_values_that_each_head_reads(name, bridge):
    # A lone token attends to itself, and rotary positions do not turn it.
    attention, tokens = bridge.blocks[0].attn, torch.arange(8)[:, None]
    for path in "qkv":
        if (bias := getattr(attention, path).original_component.bias) is not None:
            bias.data.zero_()
    names = [f"blocks.0.attn.hook_{part}" for part in "qkz"]
    raw = [("blocks.0.ln1.hook_out", lambda x, hook: bridge.W_E[tokens])]
    with bridge.hooks(fwd_hooks=raw):
        q, k, z = (x[:, 0] for x in map(bridge.run_with_cache(tokens)[1].__getitem__, names))
    for head in range(4):
        expected = z[:, head] @ attention.W_O[head] @ bridge.W_U
        assert_close(ov_circuit(bridge, 0, head).float(), expected, **CLOSE)
        expected = q[:, head] @ k[:, head // 2 if name == "Llama" else head].T
        assert_close(qk_circuit(bridge, 0, head).float(), expected, **CLOSE)
    with pytest.raises(InputError, match="so no head 4"):
        ov_circuit(bridge, 0, 4)


@pytest.mark.parametrize("name", ["Gemma2"])
def test_attribution_is_refused_where_the_parts_would_not_add_up(bridge):
    for measure in (lambda: head_logits(bridge, TOKENS), on(bridge).direct_effects):
        with pytest.raises(InputError, match="as a plain residual stream"):
            measure()


@pytest.mark.parametrize("name", ["GPT2"])
def test_prompts_that_are_all_padded_are_never_scored_at_the_padding(bridge):
    padded = torch.tensor([[0, 1, 2, 0, 0], [0, 3, 4, 0, 0]])
    for measure in (
        lambda: accuracy(bridge, tokens=padded, answers=[1, 1]),
        lambda: accuracy(bridge, tokens=padded[:, :4], answers=[1, 1]),
        lambda: head_logits(bridge, padded, position=3),
        lambda: Experiment(bridge, TOKENS[:2, :5], [1, 1]).patch(Head(0, 0), padded),
    ):
        with pytest.raises(InputError, match="end in padding"):
            measure()
    with pytest.raises(InputError, match="example 0 has an answer in its padding, at position 4"):
        Experiment(bridge, padded, torch.ones_like(padded))

    answers = torch.tensor([[-100, -100, 1, -100, -100]] * 2)
    by_position, unpadded = (
        Experiment(bridge, *examples, metric="loss")
        for examples in [(padded, answers), (padded[:, :3], [1, 1])]
    )
    assert by_position.ablate(Head(0, 0)) == pytest.approx(unpadded.ablate(Head(0, 0)))
    with pytest.raises(InputError, match="would be used for at=-1"):
        by_position.ablate(Head(0, 0), at=-1)


@pytest.mark.parametrize("name", ["GPT2"])
@pytest.mark.parametrize("second", [[0, 3, 4, 5], [0, 0, 4, 5]])
def test_attention_is_not_read_from_prompts_padded_on_the_left(bridge, second):
    with pytest.raises(InputError, match="padded on the left"):
        attention_pattern(bridge, [[0, 0, 1, 2], second])


@pytest.mark.parametrize("name", ["GPT2", "Llama", "Gemma2", "Olmo2"])
def test_patching_the_last_middle_stream_gives_the_other_run(bridge):
    other = Experiment(bridge, OTHER, TOKENS[:, 0], metric="logit_difference", wrong=TOKENS[:, 1])
    assert on(bridge).patch("blocks.1.hook_resid_mid", OTHER) == other.intact()


@pytest.mark.parametrize("name", ["GPT2"])
def test_the_middle_stream_is_not_edited_where_the_layer_does_not_add_up(bridge):
    bridge.add_hook("blocks.1.hook_resid_post", lambda stream, hook: 2 * stream)
    with pytest.raises(InputError, match="hook_resid_mid cannot be edited"):
        on(bridge).ablate("blocks.1.hook_resid_mid")


@pytest.mark.parametrize("name", ["GPTNeoX", "GPTJ"])
def test_in_a_parallel_block_no_path_leads_from_a_head_to_its_own_mlp(bridge):
    with pytest.raises(InputError, match="runs them in parallel"):
        on(bridge).patch(Head(1, 0), OTHER, to=MLP(1))


@pytest.mark.parametrize("name", ["GPT2"])
def test_in_a_sequential_block_one_does(bridge):
    assert on(bridge).patch(Head(1, 0), OTHER, to=MLP(1)) != on(bridge).intact()


@pytest.mark.filterwarnings("ignore:A hook on")
@pytest.mark.parametrize("name", ["GPTJ"])
def test_a_hook_whose_edit_is_discarded_may_only_read(bridge):
    examples, pattern = {"tokens": TOKENS, "answers": TOKENS[:, 0]}, "blocks.0.attn.hook_pattern"
    assert accuracy(bridge, {pattern: [].append}, **examples) == accuracy(bridge, **examples)
    with pytest.raises(InputError, match="never reaches the model's output"):
        accuracy(bridge, {pattern: torch.zeros_like}, **examples)


@pytest.mark.parametrize("name", ["OPT"])
def test_an_embedding_that_is_narrower_than_the_stream_is_refused(bridge):
    for measure in (qk_circuit, ov_circuit, lambda model: head_logits(model, TOKENS)):
        with pytest.raises(InputError, match="width of 8, and the residual stream of 16"):
            measure(bridge)
    assert torch.equal(*averaged_embeddings(bridge, [1, 2]).W_E[1:3])


def test_tokens_go_to_the_device_of_the_bridge():
    bridge, devices = scrambled(RunningMax(), 1, d_model=8).lens().to("meta"), []
    bridge.forward = lambda tokens: devices.append(tokens.device.type) or 1 / 0
    with pytest.raises(ZeroDivisionError):
        head_logits(bridge, TOKENS[:, :5] % 7)
    assert devices == ["meta"]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_mean_over_the_prompts_as_their_own_reference_is_their_plain_mean(bridge):
    prompts = [row[: 4 + index % 3] for index, row in enumerate(TOKENS)]
    plain, referring = (
        Experiment(bridge, prompts, TOKENS[:, 0], metric="loss", reference=reference)
        for reference in (None, prompts)
    )
    kept = {Head(1, 2): -1}
    assert referring.keep(kept, among="heads") == plain.keep(kept, among="heads") != plain.intact()
