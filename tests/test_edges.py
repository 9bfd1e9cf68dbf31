"""Circuits of edges, against a plain pass in which every input has a stream of its own."""

import dataclasses
import json
import random

import pytest
import torch
from built import RunningMax, composing_through, scrambled
from huggingface_hub import try_to_load_from_cache
from torch import nn
from torch.nn import functional

from circuitclaims import Pretrained, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.declare.labels import as_value
from circuitclaims.measure import (
    MLP,
    Edge,
    Experiment,
    Head,
    Neuron,
    Residual,
    Subspace,
    edges,
    named_edges,
    per_example,
)

TOKENS, REFERENCE = torch.randint(7, (2, 12, 5), generator=torch.Generator().manual_seed(0))
ANSWERS = TOKENS[:, 0]
HEADS = [Head(layer, head) for layer in (0, 1) for head in (0, 1)]
NODES = [Residual(0), *HEADS, MLP(0), MLP(1), Residual(2)]
EVERY = edges(NODES, NODES)
WAYS = ["zero", "mean", "resample", "reference"]


def standard(**settings):
    sizes = {"n_layers": 2, "n_heads": 2, "d_model": 8, "d_mlp": 12, "norm": "ln", "act_fn": "relu"}
    return scrambled(RunningMax(), seed=1, scale=0.5, **sizes | settings)


def experiment(model=None, tokens=TOKENS, reference=REFERENCE, **how):
    answers = [row[0] for row in tokens]
    return Experiment(
        model or standard(), tokens, answers, metric="loss", reference=reference, **how
    )


def plain(model, tokens, ablated=None, kept=None):
    """The loss, and each part's output. `kept(sender, receiver, letter)` is 1, 0 or by position."""
    w = model.weights
    outputs = {Residual(0): w["embed.W_E"][tokens] + w["pos_embed.W_pos"]}

    def read(receiver, letter, norm, senders, biases):
        stream = sum(w[f"blocks.{layer}.attn.b_O"] for layer in range(biases))
        for sender in senders:
            share = kept(sender, receiver, letter) if kept else 1
            stream = stream + share * outputs[sender] + (1 - share) * (ablated or outputs)[sender]
        return functional.layer_norm(stream, [8], w[f"{norm}.w"], w[f"{norm}.b"])

    for layer in 0, 1:
        block, earlier = f"blocks.{layer}", list(outputs)
        for head in 0, 1:
            q, k, v = (
                read(Head(layer, head), x.lower(), f"{block}.ln1", earlier, layer)
                @ w[f"{block}.attn.W_{x}"][head]
                + w[f"{block}.attn.b_{x}"][head]
                for x in "QKV"
            )
            z = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            outputs[Head(layer, head)] = z @ w[f"{block}.attn.W_O"][head]
        x = read(MLP(layer), "qkv", f"{block}.ln2", list(outputs), layer + 1)
        hidden = (x @ w[f"{block}.mlp.W_in"] + w[f"{block}.mlp.b_in"]).relu()
        outputs[MLP(layer)] = hidden @ w[f"{block}.mlp.W_out"] + w[f"{block}.mlp.b_out"]
    final = read(Residual(2), "qkv", "ln_final", list(outputs), 2)[:, -1]
    logits = final @ w["unembed.W_U"] + w["unembed.b_U"]
    return float(functional.cross_entropy(logits, ANSWERS)), outputs


@pytest.mark.parametrize("kind", [lambda m: m, lambda m: m.lens()], ids=["own", "bridge"])
@pytest.mark.parametrize("how", ["zero", "mean", "reference"])
@pytest.mark.parametrize("draw", range(3))
def test_random_edges_at_random_positions_agree_with_a_plain_pass(kind, how, draw):
    model, chance = standard(), random.Random(draw)
    own = torch.tensor([chance.randrange(5) for _ in TOKENS])
    masks = {
        None: torch.ones(1, 5, 1),
        -1: torch.eye(5)[None, -1, :, None],
        per_example(own): torch.eye(5)[own, :, None],
    }
    circuit = {edge: chance.choice(list(masks)) for edge in EVERY if chance.random() < 0.7}
    donated = plain(model, REFERENCE)[1]
    ablated = {
        part: {"zero": 0 * x, "mean": x.mean(0), "reference": x}[how] for part, x in donated.items()
    }

    def named(*ends):
        return masks[circuit[Edge(*ends)]] if Edge(*ends) in circuit else 0

    ours = experiment(kind(model))
    kept, _ = plain(model, TOKENS, ablated, named)
    rest, _ = plain(model, TOKENS, ablated, lambda *ends: 1 - named(*ends))
    assert ours.keep(circuit, how) == pytest.approx(kept, abs=1e-4)
    assert ours.ablate(circuit, how) == pytest.approx(rest, abs=1e-4)
    assert abs(kept - rest) > 1e-3


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize(
    "settings",
    [{}, {"norm": "none"}, {"norm": "rms"}, {"positional_embedding_type": "shortformer"}],
    ids=str,
)
def test_every_edge_is_the_intact_model_and_none_is_the_wholly_ablated_one(how, settings):
    lengths = [5, 4] * 6
    ragged = [[row[:n] for row, n in zip(x, lengths, strict=True)] for x in (TOKENS, REFERENCE)]
    model = standard(norm=settings.get("norm", "ln"))
    model.operations = dataclasses.replace(model.operations, **settings)
    ours = experiment(model, *ragged, groups=[0] * 6 + [1] * 6)

    def seeded(measure, parts):
        torch.manual_seed(0)
        return measure(parts, how)

    nothing = seeded(ours.ablate, NODES[:-1])
    assert seeded(ours.keep, EVERY) == pytest.approx(ours.intact(), abs=1e-4)
    assert seeded(ours.keep, EVERY - EVERY) == pytest.approx(nothing, abs=1e-4)
    assert seeded(ours.ablate, EVERY) == pytest.approx(nothing, abs=1e-4)
    assert abs(nothing - ours.intact()) > 1e-3


@pytest.mark.parametrize("path", "qkv")
def test_only_the_edge_that_was_built_matters(path):
    ours = Experiment(composing_through(path))
    between = edges(Head(0, 0), Head(1, 0))
    hurts = {edge.through for edge, left in ours.ablate_each(between, "zero").items() if left < 0.9}
    assert (ours.intact(), hurts) == (1, {path})
    assert ours.keep([Edge(Head(0, 0), Head(1, 0), path)], "zero", among=between) == 1


def test_an_edge_is_a_path_and_the_whole_stream_is_all_earlier_senders():
    ours, edge = experiment(), Edge(Head(0, 1), Head(1, 0), "k")
    by_path = ours.patch(edge.sender, REFERENCE, to=edge.receiver, through="k")
    assert ours.patch(edge, REFERENCE) == pytest.approx(by_path, abs=1e-5)
    whole = ours.ablate(Edge(Residual(1), MLP(1)), "mean")
    assert whole == pytest.approx(
        ours.ablate(edges([*NODES[:3], MLP(0)], MLP(1)), "mean"), abs=1e-5
    )
    # Layer 0 has no edge into it, and the stream that it would leave is there all the same.
    late = edges([Residual(1), Head(1, 0), Head(1, 1), MLP(1)], [*HEADS[2:], MLP(1), Residual(2)])
    assert ours.keep(late, "reference") == pytest.approx(ours.intact(), abs=1e-5)


def test_keep_takes_one_pass_however_many_edges_there_are():
    bridge, sizes = standard().lens(), []
    bridge.add_hook("hook_embed", lambda x, hook: sizes.append(len(x)))
    experiment(bridge).keep(EVERY, "reference")
    assert sizes.count(len(TOKENS)) == 2  # The other is on the references.


def test_sets_of_edges_subtract_however_through_is_written():
    pair, whole = edges(Head(0, 0), Head(1, 1)), Edge(Head(0, 0), Head(1, 1))
    assert (len(pair), whole in pair, pair == {whole}, len(pair - {whole})) == (3, True, True, 0)
    assert {whole} - edges(Head(0, 0), Head(1, 1), "k") == {Edge(Head(0, 0), Head(1, 1), "vq")}
    assert EVERY & {whole} == {whole} | pair == pair
    assert len(EVERY - edges(NODES, HEADS, "k")) == len(edges(NODES, NODES, "qv")) == 36
    assert as_value({whole, Edge(MLP(0), Head(1, 0), "q"), Edge(Residual(0), MLP(0))}) == (
        "MLP 0 → head 1.0 (q)",
        "Residual 0 → MLP 0",
        "head 0.0 → head 1.1",
    )


def test_other_tools_lists_can_be_pasted_in():
    ours = {Edge(Residual(0), Head(1, 0), "k"), Edge(Head(0, 1), MLP(1)), Edge(MLP(0), Residual(2))}
    assert named_edges(["Resid Start->A1.0.K", "A0.1->MLP 1", "MLP 0->Resid End"], 2) == ours
    assert named_edges(["input->a1.h0<k>", "a0.h1->m1", "m0->logits"], 2) == ours


FIRST = Edge(Head(0, 0), MLP(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: Edge(MLP(1), Head(1, 0)), "MLP 1 → head 1.0 leads backwards"),
        (lambda e: Edge(Head(1, 0), Head(1, 1)), "leads backwards"),
        (lambda e: edges(MLP(1), HEADS), "every edge would lead backwards"),
        (lambda e: Edge(Head(0, 0), MLP(1), "q"), "names inputs of a head"),
        (lambda e: edges(HEADS, MLP(1), "q"), "there are none"),
        (lambda e: Edge(Neuron(0, 1), MLP(1)), "between Head, MLP and Residual"),
        (lambda e: named_edges(["a0.h0->b1"], 2), "'a0.h0->b1' is not an edge"),
        (lambda e: e.keep([Edge(Head(0, 0), Residual(1))]), r"the logits, which are Residual\(2\)"),
        (lambda e: e.keep([Edge(Head(0, 2), MLP(1))]), "no head 0.2"),
        (lambda e: e.keep([Edge(Head(0, 0), Head(1, 2))]), "no head 1.2"),
        (lambda e: e.keep([FIRST, Head(1, 0)]), "cannot go with another kind of part"),
        (lambda e: e.keep([FIRST], among="heads"), "cannot go with another kind of part"),
        (lambda e: e.keep([Head(1, 0)], among=[FIRST]), "is an edge"),
        (lambda e: e.keep([Edge(Residual(1), MLP(1))], among=[FIRST]), "cannot go with among="),
        (lambda e: e.keep([FIRST, Edge(Residual(1), MLP(1))]), "already holds"),
        (lambda e: e.ablate(EVERY - EVERY), "no part is named"),
        (lambda e: e.sufficient([FIRST]), "a control of its own"),
        (lambda e: e.prune(0.9, among=EVERY), "a control of its own"),
        (lambda e: e.patch(FIRST, REFERENCE, to=Residual(2)), "between Head, MLP and Residual"),
        (lambda e: e.patch(FIRST, {FIRST: REFERENCE}), "other is no dict"),
        (lambda e: e.activations(FIRST), "is an edge"),
        (
            lambda e: Experiment(nn.Linear(5, 7), TOKENS.float(), ANSWERS).ablate(FIRST),
            "known only in a Model or a TransformerBridge",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(experiment())


def test_gpt2_gives_the_values_that_plain_torch_does(pytestconfig):
    file = pytestconfig.rootpath.parent / "shared/reference/gpt2-greater-than.json"
    name = "openai-community/gpt2"
    if not file.exists() or not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip("needs GPT-2, and the reference values beside the checkout")
    given, gpt2 = json.loads(file.read_text()), load_model(Pretrained("gpt2", name))

    def difference(logits, years):
        signs = torch.where(torch.arange(100) > years[:, None], 1, -1)
        return (logits.softmax(-1)[:, given["year_tokens"]] * signs).sum(-1)

    real, swapped = (
        Experiment(gpt2, given[own], given["years"], metric=difference, reference=given[other])
        for own, other in (("tokens", "reference"), ("reference", "tokens"))
    )
    heads = [Head(*at) for at in [(5, 1), (5, 5), (6, 9), (7, 10), (8, 8), (8, 11), (9, 1)]]
    mlps = [MLP(layer) for layer in range(8, 12)]
    papers = edges(heads + mlps, [*mlps, Residual(12)])
    papers |= {Edge(Residual(head.layer), head) for head in heads}
    early = [Head(0, 1), Head(0, 3), Head(0, 5), *map(MLP, range(4))]
    parts = [Residual(0), *early, *heads, *mlps, Residual(12)]
    subspace = Subspace(Residual(9), given["basis"])
    assert {
        "intact": real.intact(),
        "reference": swapped.intact(),
        "papers_circuit": real.keep(papers, "reference"),
        "papers_circuit_reversed": swapped.keep(papers, "reference"),
        "all_edges_among_parts": real.keep(edges(parts, parts), "reference"),
        "the_same_without_keys": real.keep(edges(parts, parts, "qv"), "reference"),
        "neurons_ablated": real.ablate([Neuron(10, i) for i in given["neurons"]], "reference"),
        "subspace_patched": real.patch(subspace, given["reference"], at=-1),
    } == pytest.approx(given["expected"], abs=1e-3)
