"""Circuits as papers state them: prompts of any length, references, groups and own positions."""

import json
from statistics import fmean

import pytest
import torch
from built import RunningMax, blank, scrambled, two_heads
from huggingface_hub import try_to_load_from_cache
from torch import nn

from circuitclaims import Pretrained, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.measure import MLP, Experiment, Head, Residual, accuracy, per_example
from circuitclaims.model_zoo.tasks.ioi import SymbolicIOI

LENGTHS = [5, 3, 4, 3, 5, 4, 5, 3, 5, 4]
GROUPS = ["a", "a", "a", "a", "b", "a", "a", "a", "b", "a"]
DRAWN = torch.randint(7, (3, 10, 5), generator=torch.Generator().manual_seed(0))
TOKENS, REFERENCE, TARGETS = (
    [row[:length] for row, length in zip(table, LENGTHS, strict=True)] for table in DRAWN
)
ANSWERS = DRAWN[2, :, 0]
OWN = torch.tensor([4, 0, 2, 1, 3, 3, 0, 2, 1, 1])
HEADS = [Head(layer, head) for layer in (0, 1) for head in (0, 1)]

each_kind = pytest.mark.parametrize(
    "kind", [lambda m: m, lambda m: m.lens()], ids=["own", "bridge"]
)


def standard(**settings):
    sizes = {"n_layers": 2, "n_heads": 2, "d_model": 8, "d_mlp": 12, "norm": "ln"}
    return scrambled(RunningMax(), seed=1, scale=0.5, **sizes | settings)


def mixed(model=None, rows=range(10), **how):
    tokens, reference = ([each[row] for row in rows] for each in (TOKENS, REFERENCE))
    right = ANSWERS[list(rows)]
    usual = {"metric": "logit_difference", "wrong": (right + 1) % 7, "reference": reference}
    return Experiment(model or standard(), tokens, right, **usual | how)


def circuit(own=OWN):
    return {Head(0, 0): per_example(own), Head(1, 1): -1, MLP(0): None, MLP(1): [0, -1]}


@each_kind
@pytest.mark.parametrize("attention", ["causal", "bidirectional"])
@pytest.mark.parametrize(
    "measure",
    [
        lambda e, own, other: e.intact(),
        lambda e, own, other: e.ablate(Head(0, 1), "zero", at=-2),
        lambda e, own, other: e.ablate(circuit(own), "reference"),
        lambda e, own, other: e.ablate_each(circuit(own), "zero")[Head(0, 0)],
        lambda e, own, other: e.keep(circuit(own), "reference"),
        lambda e, own, other: e.patch(Residual(1), other, at=[per_example(own), -1]),
        lambda e, own, other: e.patch_each(circuit(own), other)[Head(1, 1)],
        lambda e, own, other: e.patch(MLP(0), other, to={Head(1, 0): per_example(own)}),
        lambda e, own, other: e.direct_effects()[Head(0, 1)],
    ],
)
def test_mixed_lengths_give_what_their_examples_give_one_by_one(kind, attention, measure):
    model = kind(standard(attention=attention))
    singly = [measure(mixed(model, [i]), OWN[[i]], [REFERENCE[i]]) for i in range(10)]
    assert measure(mixed(model), OWN, REFERENCE) == pytest.approx(fmean(singly), abs=1e-5)


@pytest.mark.parametrize("metric", ["loss", lambda logits, _: logits[:, :2]])
@pytest.mark.parametrize("answers", [ANSWERS.tolist(), TARGETS], ids=["last", "by position"])
def test_scores_keep_the_order_of_the_examples(metric, answers):
    singly = [
        Experiment(standard(), [t], [a], metric=metric)
        for t, a in zip(TOKENS, answers, strict=True)
    ]
    found = Experiment(standard(), TOKENS, answers, metric=metric).scores()
    torch.testing.assert_close(found, torch.cat([e.scores() for e in singly]), atol=1e-5, rtol=0)


def test_accuracy_takes_mixed_lengths_too():
    chosen = [int(standard().logits(row[None]).argmax()) for row in TOKENS]
    assert accuracy(standard(), tokens=TOKENS, answers=[chosen[0] ^ 1, *chosen[1:]]) == 0.9


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_keep_agrees_with_hooks_written_by_hand(batch_size):
    model, hooks, differences = standard(), [f"blocks.{n}.attn.hook_z" for n in (0, 1)], []
    for i, (tokens, right) in enumerate(zip(TOKENS, ANSWERS, strict=True)):
        pool = [
            r
            for r, g in zip(REFERENCE, GROUPS, strict=True)
            if (len(r), g) == (len(tokens), GROUPS[i])
        ]
        means = [each.mean(0, keepdim=True) for each in model.activations(torch.stack(pool), hooks)]

        def all_but(position, head, mean):
            def edit(z):
                mean[:, position, head] = z[:, position, head]
                return mean

            return edit

        edits = [all_but(OWN[i], 0, means[0]), all_but(-1, 1, means[1])]
        logits = model.logits(tokens[None], dict(zip(hooks, edits, strict=True)))[0]
        differences.append(float(logits[right] - logits[(right + 1) % 7]))
    found = mixed(groups=GROUPS, batch_size=batch_size).keep(circuit(), among="heads")
    assert found == pytest.approx(fmean(differences), abs=1e-5)


def test_among_says_what_may_be_ablated():
    experiment = mixed()
    assert experiment.keep(HEADS[:3]) == experiment.ablate([HEADS[3], MLP(0), MLP(1)])
    assert experiment.keep([], among="heads") == experiment.ablate(HEADS)
    assert experiment.keep(HEADS[0], among=HEADS[:2]) == experiment.ablate(HEADS[1])
    assert experiment.keep(HEADS, among="heads") == experiment.intact()


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_resample_stays_within_its_group_and_length(has_reference):
    seen, names = [], [[float(i)] * length for i, length in enumerate(LENGTHS)]
    reference = [[name + 10 for name in row] for row in names] if has_reference else None

    def note(outputs, own):
        seen.extend(zip(own.int().tolist(), outputs[:, 0].int().tolist(), strict=True))
        return own

    how = {"metric": note, "reference": reference, "groups": GROUPS}
    Experiment(nn.Sequential(nn.Identity()), names, torch.arange(10.0), **how).ablate(
        "0", "resample"
    )
    donors = {own: donor - 10 * has_reference for own, donor in seen}
    assert sorted(donors.values()) == list(range(10))
    for own, donor in donors.items():
        assert own != donor
        assert (LENGTHS[own], GROUPS[own]) == (LENGTHS[donor], GROUPS[donor])


def counting():
    bridge, sizes = standard().lens(), []
    bridge.add_hook("hook_embed", lambda x, hook: sizes.append(len(x)))
    return bridge, sizes


def test_the_reference_is_run_once_for_a_call():
    bridge, sizes = counting()
    mixed(bridge).keep(circuit())
    assert sum(sizes) == 2 * 10


@each_kind
def test_means_follow_an_edit_of_the_model(kind):
    model = kind(standard())
    experiment = mixed(model)
    experiment.ablate(Head(1, 0))
    (model.W_E.data if hasattr(model, "W_E") else model.weights["embed.W_E"])[0, 0] += 5
    assert experiment.ablate(Head(1, 0)) == mixed(model).ablate(Head(1, 0))


def test_means_follow_a_new_hook():
    bridge = standard().lens()
    experiment = mixed(bridge)
    experiment.ablate(Head(1, 0))
    bridge.add_hook("hook_embed", lambda x, hook: -x)
    assert experiment.ablate(Head(1, 0)) == mixed(bridge).ablate(Head(1, 0))


@pytest.mark.parametrize(("count", "size", "passes"), [(10, 4, [4, 4, 2]), (5000, 5000, [5000])])
def test_batch_size_is_the_size_of_a_pass(count, size, passes):
    (bridge, sizes), tokens = counting(), DRAWN[0].repeat(count // 10, 1)
    Experiment(bridge, tokens, tokens[:, 0], batch_size=size).intact()
    assert sizes == passes


def test_a_dict_of_scores_is_no_circuit():
    experiment = mixed()
    with pytest.raises(InputError, match=r"pass list\(parts\)"):
        experiment.ablate(experiment.direct_effects(), at=-1)


NAMES, SUBJECT = Head(0, 0), Head(0, 1)


@pytest.mark.parametrize("how", ["zero", "mean", "resample"])
@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_prune_finds_the_circuit_that_was_built(how, metric):
    torch.manual_seed(0)
    assert Experiment(two_heads(n_heads=6), metric=metric).prune(0.99, how) == {NAMES, SUBJECT}


def test_prune_leaves_alone_what_is_not_among_its_parts():
    assert Experiment(two_heads(n_heads=4)).prune(0.9, among=[SUBJECT, Head(0, 2)]) == {SUBJECT}


def test_the_circuit_tests_take_positions():
    experiment = Experiment(two_heads(n_heads=4))
    right, wrong = ({NAMES: -1, SUBJECT: position} for position in (-1, 0))
    assert experiment.sufficient(right) == experiment.sufficient(list(right))
    assert experiment.sufficient(wrong)["score"] == experiment.sufficient(NAMES)["score"] < 0.5
    assert experiment.necessary({SUBJECT: 0})["score"] == 0
    assert experiment.necessary({SUBJECT: -1})["score"] > 0.4
    assert experiment.minimal(right, among="heads")["score"] > 0.4
    assert experiment.minimal(wrong, among="heads")["score"] == 0


def without(values, example, instead):
    return [instead if index == example else value for index, value in enumerate(values)]


REFUSALS = {
    "example 2 has length 4 in tokens, and 2 in reference": lambda: mixed(
        reference=without(REFERENCE, 2, [1, 1])
    ),
    "example 2 has length 4 in tokens, and 2 in other": lambda: mixed().patch(
        MLP(0), without(REFERENCE, 2, [1, 1])
    ),
    "example 2 has length 4 in tokens, and 2 in answers": lambda: Experiment(
        standard(), TOKENS, without(TARGETS, 2, [1, 1])
    ),
    "first in example 3 of reference": lambda: mixed(reference=without(REFERENCE, 3, [1, 7, 1])),
    r"example 4 have shape \(0,\)": lambda: Experiment(standard(), without(TOKENS, 4, []), ANSWERS),
    r"example 1 have shape \(1, 3\)": lambda: Experiment(
        standard(), [row[None] for row in TOKENS], ANSWERS
    ),
    "reference has 9 entries: example 9 has none": lambda: mixed(reference=REFERENCE[:9]),
    "groups has 11 entries: example 10 does not exist": lambda: mixed(groups=[*GROUPS, "a"]),
    "per_example has 9 entries": lambda: mixed().keep(circuit(OWN[:9])),
    "example 1 has length 3.* got 3": lambda: mixed().ablate(MLP(0), at=3),
    "example 1 has length 3.* got -4": lambda: mixed().ablate(MLP(0), at=-4),
    "example 5 has length 4.* got 4": lambda: mixed().keep(circuit(without(OWN.tolist(), 5, 4))),
    "example 1 has length 3": lambda: mixed().ablate(MLP(0), at=torch.ones(10, 5).bool()),
    "example 4 has no other of its length and group, 'c'": lambda: mixed(
        groups=without(GROUPS, 4, "c")
    ).ablate(MLP(0), "resample"),
    "example 1 has no other of its length": lambda: mixed(rows=[0, 1, 4], reference=None).keep([]),
    "needs an Experiment with reference=": lambda: mixed(reference=None).keep([], "reference"),
    "an integer for each example": lambda: per_example([0.5]),
    "has 'last'": lambda: mixed().keep({Head(0, 0): "last"}),
    "cannot go with at=": lambda: mixed().ablate(circuit(), at=0),
    "among takes": lambda: mixed().keep([], among="mlps"),
    r"has Head\(layer=2": lambda: mixed().keep(Head(2, 0)),
    "has 'blocks.0.attn.hook_z'": lambda: mixed().keep("blocks.0.attn.hook_z"),
    "batch_size must be": lambda: mixed(batch_size=0),
    "at most 1, got 87": lambda: mixed().prune(87),
    "no circuit to find": lambda: Experiment(blank(SymbolicIOI(), n_heads=2)).prune(0.9),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_names_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        REFUSALS[cause]()


def test_gpt2_agrees_with_plain_torch_hooks(reference):
    if not try_to_load_from_cache("openai-community/gpt2", "model.safetensors"):
        pytest.skip("GPT-2 has not been downloaded; its example does that")
    data = json.loads((reference / "gpt2-ioi.json").read_bytes())
    after_s1 = per_example([position + 1 for position in data["s1"]])
    positions = {"last": -1, "s2": per_example(data["s2"]), "after_s1": after_s1}
    heads = {
        Head(*map(int, name.split("."))): positions[place]
        for place, names in data["circuit"].items()
        for name in names
    }
    experiment = Experiment(
        load_model(Pretrained("gpt2", "openai-community/gpt2")),
        data["tokens"],
        data["answers"],
        metric="logit_difference",
        **{name: data[name] for name in ("wrong", "reference", "groups")},
    )
    found = {
        f"circuit_{how}": experiment.keep(heads, how, among="heads")
        for how in ("mean", "reference", "zero")
    } | {
        "intact": experiment.intact(),
        "circuit_at_every_position_mean": experiment.keep(list(heads), among="heads"),
        "no_head_mean": experiment.keep([], among="heads"),
        "without_name_movers_mean": experiment.ablate([Head(9, 9), Head(9, 6), Head(10, 0)]),
    }
    assert found == pytest.approx(data["logit_difference"], abs=1e-3)
