"""Neurons and subspaces, on models whose answer is known, and beside hooks written by hand."""

from collections import OrderedDict

import pytest
import torch
from built import RunningMax, scrambled
from torch import nn

from circuitclaims.common.errors import InputError
from circuitclaims.declare.labels import as_value
from circuitclaims.measure import MLP, Experiment, Head, Neuron, Residual, Subspace, per_example

GENERATOR = torch.Generator().manual_seed(0)
TOKENS, OTHER, THIRD = torch.randint(7, (3, 24, 5), generator=GENERATOR)
OWN = torch.randint(4, (24,), generator=GENERATOR)
BASIS = torch.randn(8, 8, generator=GENERATOR)
TURN = torch.linalg.qr(BASIS).Q
POST = "blocks.0.mlp.hook_post"
WAYS = ["zero", "mean", "resample", "reference"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def standard():
    sizes = {"n_layers": 2, "n_heads": 2, "d_model": 8, "d_head": 8, "d_mlp": 12, "norm": "ln"}
    model = scrambled(RunningMax(), seed=1, scale=0.5, **sizes)
    # Large gains and no biases, so that every part has a clear effect.
    for name, weight in model.weights.items():
        if name.endswith(".w"):
            weight.fill_(2)
        elif ".b" in name:
            weight.zero_()
    return model


def experiment(model=None, ragged=False):
    tokens, other = (
        [row[: 5 - ragged * (i % 2)] for i, row in enumerate(x)] for x in (TOKENS, OTHER)
    )
    return Experiment(model or standard(), tokens, TOKENS[:, 0], metric="loss", reference=other)


def loss_under(hooks):
    return float(nn.functional.cross_entropy(standard().logits(TOKENS, hooks), TOKENS[:, 0]))


def signs(turn=TURN):
    """Its class is the signs of its first two inputs, which `hidden` holds in rows of `turn`."""
    hidden, out = nn.Linear(8, 8, bias=False), nn.Linear(8, 4, bias=False)
    hidden.weight.data = turn.T.clone()
    out.weight.data = 5 * torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]) @ turn[:2]
    return nn.Sequential(OrderedDict(hidden=hidden, out=out))


def classes(first, second):
    return 2 * (first[:, 0] > 0) + (second[:, 1] > 0)


INPUTS, FIRSTS, SECONDS = torch.randn(3, 400, 8, generator=GENERATOR)


def on_signs(turn=TURN):
    return Experiment(signs(turn), INPUTS, classes(INPUTS, INPUTS))


@pytest.mark.parametrize("kind", [lambda m: m, lambda m: m.lens()], ids=["own", "bridge"])
def test_they_agree_with_hooks(kind):
    ours = experiment(kind(standard()))
    neurons, stream = standard().activations(OTHER, [POST, "blocks.1.hook_resid_pre"])
    projection = torch.linalg.pinv(BASIS[:3]) @ BASIS[:3]

    def two_neurons(x):
        x[:, :, 3], x[range(24), OWN, 7] = neurons[:, :, 3], neurons[range(24), OWN, 7]

    def three_directions(x):
        x[:, -1] += (stream - x)[:, -1] @ projection

    found = ours.ablate({Neuron(0, 3): None, Neuron(0, 7): per_example(OWN)}, "reference")
    assert found == pytest.approx(loss_under({POST: two_neurons}), abs=1e-5)
    # A row that adds nothing to the span changes nothing.
    spanned = Subspace(Residual(1), [*BASIS[:3], BASIS[0] - 2 * BASIS[1], torch.zeros(8)])
    by_hook = loss_under({"blocks.1.hook_resid_pre": three_directions})
    assert ours.patch(spanned, OTHER, at=-1) == pytest.approx(by_hook, abs=1e-5)
    assert min(abs(found - ours.intact()), abs(by_hook - ours.intact())) > 1e-3


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("part", [Head(0, 1), MLP(0), Residual(1), "blocks.0.hook_attn_out"])
def test_a_subspace_of_full_rank_is_the_part_itself(how, part):
    ours, found = experiment(ragged=True), []
    for parts in (
        part,
        Subspace(part, BASIS),
        [Subspace(part, TURN[:3]), Subspace(part, TURN[3:])],
    ):
        torch.manual_seed(0)
        found.append(ours.ablate(parts, how, at=[per_example(OWN % 2), -1]))
    assert found == pytest.approx([found[0]] * 3, abs=1e-5)
    assert abs(found[0] - ours.intact()) > 1e-3


@pytest.mark.parametrize("how", ["zero", "mean", "reference"])
def test_keeping_some_is_ablating_the_rest(how):
    ours, neurons = experiment(ragged=True), [Neuron(0, index) for index in range(12)]
    rest = ours.ablate([*neurons[2:], Head(0, 0), Head(1, 0), Head(1, 1), MLP(1)], how)
    assert ours.keep([*neurons[:2], Head(0, 1)], how) == pytest.approx(rest, abs=1e-6)
    inside, outside = Subspace(Residual(1), TURN[:3]), Subspace(Residual(1), TURN[3:])
    assert ours.keep(inside, how) == pytest.approx(ours.ablate(outside, how), abs=1e-5)
    elsewhere = ours.ablate({outside: None, inside: torch.arange(5).expand(24, 5) == 0}, how)
    later = torch.arange(5) < torch.tensor([5, 4] * 12)[:, None]
    later[:, 0] = False
    assert ours.keep({inside: later}, how) == pytest.approx(elsewhere, abs=1e-4)


def test_paths_start_and_end_at_neurons_and_subspaces():
    ours = experiment()
    first, second = ([Neuron(layer, index) for index in range(12)] for layer in (0, 1))
    whole = ours.patch(MLP(0), OTHER, to=MLP(1))
    assert abs(whole - ours.intact()) > 1e-3
    assert ours.patch(first, OTHER, to=second) == pytest.approx(whole, abs=1e-5)
    spans = Subspace(MLP(0), BASIS), Subspace(MLP(1), BASIS)
    assert ours.patch(spans[0], OTHER, to=spans[1]) == pytest.approx(whole, abs=1e-5)
    each = ours.patch_each([MLP(0), first[0]], OTHER, to=MLP(1))
    assert each[MLP(0)] == pytest.approx(whole, abs=1e-5)


def test_each_part_can_come_from_its_own_inputs():
    hooks = {}
    for tokens, head in (OTHER, 0), (THIRD, 1):
        hooks[head] = standard().activations(tokens, ["blocks.0.attn.hook_z"])[0][:, :, head]
    expected = loss_under({"blocks.0.attn.hook_z": lambda z: torch.stack([*hooks.values()], 2)})
    other = {Head(0, 0): OTHER, Head(0, 1): THIRD}
    assert experiment().patch(list(other), other) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("turn", "circuit"),
    [
        (torch.eye(8), [Neuron("hidden", 0), Neuron("hidden", 1)]),
        (TURN, [Subspace("hidden", TURN[0]), Subspace("hidden", TURN[1])]),
    ],
    ids=["neurons", "subspaces"],
)
def test_the_circuit_tests_find_what_was_built(turn, circuit):
    ours = on_signs(turn)
    for test, score in (ours.sufficient, 1), (ours.necessary, 1), (ours.minimal, 0.65):
        found = test(circuit, "zero")
        assert found["score"] == pytest.approx(score, abs=0.15)
        assert found["beats"] == 1
        assert found["random"] < 0.6 * score


def test_pruning_finds_the_neurons_and_random_ones_come_from_their_layer():
    units = [Neuron("hidden", index) for index in range(8)]
    assert on_signs(torch.eye(8)).prune(0.99, "zero", among=units) == set(units[:2])
    neurons = "blocks.1.mlp.hook_post"
    gains = standard().logits(TOKENS) - standard().logits(TOKENS, {neurons: torch.zeros_like})
    ours = Experiment(standard(), TOKENS, gains.argmax(1), metric="loss")
    empty = ours.ablate([Neuron(1, index) for index in range(12)], "zero")
    each = [ours.keep(Neuron(1, index), "zero", among=[MLP(1)]) for index in range(1, 12)]
    expected = (sum(each) / 11 - empty) / (ours.intact() - empty)
    found = ours.sufficient(Neuron(1, 0), "zero", among=[MLP(1)])
    assert found["random"] == pytest.approx(expected, abs=1e-5)


def test_activations_come_as_one_tensor_in_the_order_asked():
    ours = experiment(ragged=True)
    neurons, z, stream = standard().activations(
        TOKENS, [POST, "blocks.1.attn.hook_z", "blocks.1.hook_resid_pre"]
    )
    last = (range(24), [4, 3] * 12)
    close = torch.testing.assert_close
    close(ours.activations(Head(1, 1), at=-1), z[:, :, 1][last])
    close(ours.activations(Neuron(0, 3), per_example(OWN)), neurons[range(24), OWN, 3:4])
    close(ours.activations(POST, [-1, 0]), torch.stack([neurons[last], neurons[:, 0]], 1))
    close(experiment().activations(Subspace(Residual(1), BASIS)) @ BASIS, stream, atol=1e-4, rtol=0)
    stream[1::2, 4] = torch.nan
    close(ours.activations(Residual(1)), stream, equal_nan=True)
    close(Experiment(signs(), INPUTS).activations("hidden"), INPUTS @ TURN)


def test_the_search_finds_the_directions_that_were_built():
    model = signs()
    ours = Experiment(model, INPUTS, classes(FIRSTS, SECONDS))
    first, second = ours.find_subspace("hidden", [1, 1], [FIRSTS, SECONDS], steps=300, lr=0.03)
    cosines = torch.cat([first.frame, second.frame]).float() @ TURN[:2].T
    torch.testing.assert_close(cosines.abs(), torch.eye(2), atol=0.08, rtol=0)
    assert ours.patch([first, second], {first: FIRSTS, second: SECONDS}) > 0.93
    assert ours.patch([first, second], {first: SECONDS, second: FIRSTS}) < 0.4
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("kind", [lambda m: m, lambda m: m.lens()], ids=["own", "bridge"])
def test_the_search_works_in_a_transformer_on_prompts_of_two_lengths(kind):
    tokens, other = (
        [row[: 5 - i % 2] for i, row in enumerate(x)] for x in torch.randint(7, (2, 200, 5))
    )
    model = standard()
    model.weights["unembed.W_U"][2:] = 0
    answers = [model.logits(row[None]).argmax() for row in other]
    ours = Experiment(kind(model), tokens, answers, metric="loss")
    with torch.no_grad():
        found = ours.find_subspace(Residual(2), 2, other, at=-1, steps=60, lr=0.05)
    best, random = (
        ours.patch(Subspace(Residual(2), rows, fitted_to=found.fitted_to), other, at=-1)
        for rows in (BASIS, BASIS[:2])
    )
    assert ours.patch(found, other, at=-1) - best < 0.3 * (random - best)


def test_a_subspace_is_never_scored_on_what_it_was_fitted_to():
    """With few examples in a wide layer, the search can learn answers that are noise."""
    model = nn.Sequential(nn.Identity(), nn.Linear(200, 2))
    inputs, other = 10 * torch.randn(2, 80, 200)
    ours = Experiment(model, inputs, torch.randint(2, (80,)))
    found = ours.find_subspace("0", 4, other, steps=150)
    assert ours.patch(Subspace("0", found.basis), other) > 0.75
    assert ours.patch(found, other) < 0.6

    seen = []
    model[1].register_forward_hook(lambda *call: seen.append(len(call[2])))
    for measure in ours.ablate, ours.keep, ours.sufficient:
        seen.clear()
        measure(found, "zero")
        assert max(seen) == 20
    with pytest.raises(InputError, match="only on examples that it was not fitted to"):
        Experiment(model, inputs[:4], [0] * 4).patch(found, other[:4])


def test_they_are_labels():
    assert as_value({Neuron(10, 3), Neuron(9, 20), Neuron("encoder.1", torch.tensor(2))}) == (
        "L9N20",
        "L10N3",
        "encoder.1[2]",
    )
    labels = [as_value(Subspace(MLP(0), rows)) for rows in (BASIS[:2], BASIS[:2], BASIS[2:4])]
    assert labels[0] == labels[1] != labels[2]
    assert labels[0].startswith("2-d subspace")
    assert labels[0].endswith("of MLP 0")


PLANE, TILTED = Subspace(MLP(0), BASIS[:2]), Subspace(MLP(0), BASIS[2])
IMAGES = nn.Sequential(nn.Conv1d(5, 5, 1), nn.Flatten(), nn.Linear(15, 7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.ablate(Neuron(0, 12)), "MLP 0 has 12 neurons, so none with the index 12"),
        (lambda e: e.keep(Neuron(0, 12)), "none with the index 12"),
        (lambda e: e.keep(Neuron(0, 12), among="heads"), "none with the index 12"),
        (lambda e: e.activations(Neuron(0, 12)), "none with the index 12"),
        (lambda e: e.patch(MLP(0), OTHER, to=Neuron(1, 12)), "none with the index 12"),
        (lambda e: e.ablate(Neuron(2, 0)), "no layer 2"),
        (lambda e: Neuron(0, -1), "counted from 0"),
        (lambda e: Neuron(0, [1, 2]), "one integer index"),
        (lambda e: e.ablate(Subspace(MLP(0), BASIS[:, :2])), r"must be \[k, 8\]; its rows have 2"),
        (lambda e: Subspace(MLP(0), torch.zeros(2, 8)), "rank zero"),
        (lambda e: Subspace(MLP(0), torch.zeros(0, 8)), "rank zero"),
        (lambda e: Subspace(MLP(0), [[float("nan")] * 8]), "must be finite"),
        (lambda e: Subspace(PLANE, BASIS), "lies in a Head"),
        (lambda e: e.ablate([PLANE, TILTED]), "overlap"),
        (lambda e: e.ablate([Subspace(POST, torch.ones(12)), Neuron(0, 1)]), "overlap"),
        (lambda e: e.keep([PLANE, TILTED]), "overlap"),
        (lambda e: e.keep([MLP(0), Neuron(0, 1)]), "overlap"),
        (lambda e: e.keep(MLP(0), among=[Neuron(0, 1)]), "overlap"),
        (lambda e: e.keep([Subspace(Residual(1), BASIS[0]), Head(0, 0)]), "the parts in among="),
        (lambda e: e.patch([MLP(0), PLANE], {MLP(0): OTHER, PLANE: THIRD}), "overlap"),
        (lambda e: e.patch([MLP(1), PLANE], {PLANE: THIRD}), "only one names MLP"),
        (lambda e: e.patch(MLP(0), OTHER, to=Subspace(Head(1, 0), BASIS)), "not its output"),
        (lambda e: e.ablate(Neuron("blocks.0.attn.hook_z", 0)), "may not be the last axis"),
        (lambda e: Experiment(standard(), TOKENS).ablate(MLP(0)), "a metric needs answers"),
        (lambda e: e.activations([MLP(0), MLP(1)]), "takes one part"),
        (lambda e: e.find_subspace(MLP(0), 9, OTHER), "a width of 8"),
        (lambda e: e.find_subspace(MLP(0), [1, 1], OTHER), "a list as other"),
        (lambda e: e.find_subspace(MLP(0), 1, OTHER, OWN[:3]), "answers has 3 entries"),
        (lambda e: e.find_subspace(MLP(0), 1, OTHER, steps=0), "must be above 0"),
        (
            lambda e: Experiment(standard(), TOKENS[:9], OWN[:9]).find_subspace(
                MLP(0), 1, OTHER[:9]
            ),
            "at least 20 different ones; got 9",
        ),
        (
            lambda e: Experiment(
                standard(), TOKENS, OWN, metric=lambda x, y: x.argmax(1) == y
            ).find_subspace(MLP(0), 1, OTHER),
            "no gradient",
        ),
        (lambda e: on_signs().ablate(Neuron("hidden", 0), at=1), "has no positions"),
        (lambda e: on_signs().activations("hidden", at=1), "has no positions"),
        (
            lambda e: Experiment(IMAGES, torch.randn(24, 5, 3), OWN).ablate(Neuron("0", 0)),
            "may not be the last axis",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(experiment())
