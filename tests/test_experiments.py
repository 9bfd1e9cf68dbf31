"""Ablation and patching, on models whose answers are known."""

import json

import pytest
import torch
from built import RunningMax, composing_through, judged, outside, scrambled, two_heads
from torch import nn

from circuitclaims import Recipe
from circuitclaims.claims.ioi_measures import in_the_other_template
from circuitclaims.claims.test_ioi_two_heads_causally import name_head_patched
from circuitclaims.common.errors import InputError
from circuitclaims.measure import MLP, Experiment, Head, Residual, accuracy, head_logits, qk_circuit
from circuitclaims.measure.networks import base
from circuitclaims.model_zoo.tasks.extremum import Extremum

each_kind = pytest.mark.parametrize(
    "kind", [lambda m: m, lambda m: m.lens()], ids=["own", "bridge"]
)


def standard():
    settings = {"n_layers": 2, "n_heads": 2, "d_model": 8, "d_mlp": 12, "norm": "ln"}
    return scrambled(RunningMax(), seed=1, scale=0.5, **settings)


def logits_under(model, tokens, intervene):
    seen = []
    intervene(Experiment(model, tokens, tokens[:, 0], metric=lambda x, _: seen.append(x) or x))
    return torch.cat(seen)


@each_kind
def test_the_four_reference_interventions(reference, kind):
    expected = json.loads((reference / "standard.json").read_text())
    settings = expected["config"]
    recipe = Recipe("theirs", Extremum(6, settings.pop("d_vocab")), norm="ln", **settings)
    model = kind(outside(recipe, reference / "standard.safetensors").runs([0], None)[0].model())
    tokens, other, head = torch.tensor(expected["tokens"]), expected["other_tokens"], Head(0, 1)
    for field, intervene in {
        "head_0_1_zero": lambda e: e.ablate(head, "zero"),
        "head_0_1_mean": lambda e: e.ablate(head, "mean"),
        "head_0_1_patched": lambda e: e.patch(head, other),
        "path_0_1_to_query_1_0": lambda e: e.patch(head, other, to=Head(1, 0), through="q"),
    }.items():
        found = logits_under(model, tokens, intervene)
        torch.testing.assert_close(found, torch.tensor(expected[field]), atol=1e-4, rtol=0)


@each_kind
def test_patching_a_run_with_itself_changes_nothing(kind):
    tokens, answers = standard().held_out()
    experiment = Experiment(kind(standard()), tokens, answers, metric="loss")
    parts, intact = [Residual(0), Head(0, 1), MLP(0), Head(1, 0)], experiment.intact()
    for how in ({}, {"at": [1, 3]}, {"to": MLP(1)}, {"to": [Head(1, 1), Residual(2)]}):
        assert experiment.patch(parts, tokens, **how) == intact
        assert set(experiment.patch_each(parts, tokens, **how).values()) == {intact}
        assert intact not in experiment.patch_each(parts, tokens.flip(0), **how).values()


def test_the_metrics():
    model = standard()
    tokens, answers = model.held_out()
    asked, wrong = answers >= 0, (answers + 1) % 7
    logits = model.logits(tokens, every_position=True)[asked]
    rows = torch.arange(len(logits))
    assert Experiment(model).intact() == accuracy(model)
    own = Experiment(model, metric=lambda logits, answers: logits.argmax(1) == answers)
    assert own.intact() == accuracy(model)
    loss = nn.functional.cross_entropy(logits, answers[asked])
    assert Experiment(model, metric="loss").intact() == pytest.approx(float(loss))
    differences = logits[rows, answers[asked]] - logits[rows, wrong[asked]]
    found = Experiment(model, metric="logit_difference", wrong=wrong).scores()
    torch.testing.assert_close(found.float(), differences)


def test_a_model_that_gives_nan_has_no_accuracy():
    model = two_heads()
    model.weights["unembed.b_U"][:] = torch.nan
    assert accuracy(model) != accuracy(model)


def test_ablating_to_zero_is_removing_the_weights():
    model = standard()
    tokens = model.held_out()[0]
    W_O = model.weights["blocks.1.attn.W_O"] * torch.tensor([1, 0])[:, None, None]
    silent = {
        name: 0 * model.weights[name] for name in ("blocks.0.mlp.W_out", "blocks.0.mlp.b_out")
    }
    expected = model.edited({"blocks.1.attn.W_O": W_O} | silent).logits(tokens)
    for mlp in (MLP(0), "blocks.0.hook_mlp_out"):
        found = logits_under(model, tokens, lambda e, mlp=mlp: e.ablate([Head(1, 1), mlp], "zero"))
        torch.testing.assert_close(found, expected)


@each_kind
@pytest.mark.parametrize("norm", ["none", "ln"])
def test_the_middle_stream_is_the_stream_and_not_only_the_mlps_input(kind, norm):
    model = scrambled(RunningMax(), 1, 0.5, n_layers=2, n_heads=2, d_model=8, d_mlp=12, norm=norm)
    tokens, stream = model.held_out()[0], []
    # The same ablation, by having the attention cancel the stream.
    cancelling = {
        "blocks.0.hook_resid_pre": stream.append,
        "blocks.0.hook_attn_out": lambda _: -stream[0],
    }
    found = logits_under(kind(model), tokens, lambda e: e.ablate("blocks.0.hook_resid_mid", "zero"))
    torch.testing.assert_close(found, model.logits(tokens, cancelling))


def test_other_hooks_of_the_layer_act_on_an_edited_middle_stream():
    model, seen = standard(), []
    hooks = {
        "blocks.1.hook_resid_post": seen.append,
        "blocks.1.hook_mlp_out": lambda written: torch.full_like(written, 2),
        "blocks.1.hook_resid_mid": torch.ones_like,
    }
    accuracy(model, hooks)
    assert seen[0].unique().tolist() == [3]


def test_masking_through_the_pattern_is_masking_the_scores():
    def without_position_1(pattern):
        pattern[..., 1] = 0
        return pattern / pattern.sum(-1, keepdim=True)

    model = scrambled(RunningMax(), 1, 0.5, d_model=8)
    tokens, hooks = model.held_out()[0], {"blocks.0.attn.hook_pattern": without_position_1}
    changed = tokens.index_fill(1, torch.tensor(1), 0)
    torch.testing.assert_close(model.logits(changed, hooks), model.logits(tokens, hooks))


def test_patching_the_embedding_at_a_position_is_changing_that_token():
    model = standard()
    tokens = model.held_out()[0]
    other, mask = tokens.flip(0), tokens > 3
    for at, chosen in (
        (1, torch.arange(5) == 1),
        ([0, -1], torch.arange(5) % 4 == 0),
        (mask, mask),
    ):
        found = logits_under(model, tokens, lambda e, at=at: e.patch(Residual(0), other, at=at))
        torch.testing.assert_close(found, model.logits(torch.where(chosen, other, tokens)))


def test_resampling_gives_each_example_another_ones_activation():
    model, tokens = standard(), torch.arange(7)[:, None].expand(7, 5)
    intact = model.logits(tokens)
    for _ in range(5):
        found = logits_under(model, tokens, lambda e: e.ablate(Residual(2), "resample"))
        donors = torch.cdist(found, intact).argmin(1)
        assert sorted(donors.tolist()) == list(range(7))
        assert (donors != torch.arange(7)).all()


def test_batches_change_no_result(monkeypatch):
    def measured():
        torch.manual_seed(0)
        experiment, tokens = Experiment(standard(), metric="loss"), standard().held_out()[0]
        return [
            *experiment.ablate_each([Head(0, 0), MLP(1)], "mean", at=tokens > 2).values(),
            experiment.ablate(Head(0, 0), "resample"),
            experiment.patch(MLP(0), tokens.flip(0), to=Head(1, 1), through="kv"),
        ]

    whole = measured()
    monkeypatch.setattr(base, "EXAMPLES_PER_PASS", 64)
    assert measured() == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("path", ["q", "v"])
def test_path_patching_finds_the_input_through_which_two_layers_meet(path):
    model = composing_through(path)
    tokens = model.held_out()[0]
    other = torch.where(tokens < 6, (tokens + 1) % 6, tokens)
    patch = Experiment(model).patch
    found = {letter: patch(Head(0, 0), other, to=Head(1, 0), through=letter) for letter in "qkv"}
    assert found.pop(path) < 0.7
    assert set(found.values()) == {1}


def test_a_path_passes_through_no_other_part():
    model = standard()
    tokens = model.held_out()[0]
    other, last = tokens.flip(0), "blocks.1.hook_resid_post"
    here, there = (model.activations(t, ["blocks.0.hook_mlp_out"])[0] for t in (tokens, other))
    found = logits_under(model, tokens, lambda e: e.patch(MLP(0), other, to=Residual(2)))
    torch.testing.assert_close(found, model.logits(tokens, {last: lambda x: x + there - here}))


def test_direct_effects_are_the_heads_logits():
    model = standard()
    tokens = model.held_out()[0]
    right, wrong, rows = tokens[:, 0], tokens[:, 1], torch.arange(len(tokens))
    found = Experiment(
        model, tokens, right, metric="logit_difference", wrong=wrong
    ).direct_effects()
    assert len(found) == 4
    for head, effect in found.items():
        logits = head_logits(model, tokens, head.layer)[:, head.head]
        assert effect == pytest.approx(float((logits[rows, right] - logits[rows, wrong]).mean()))


def test_the_two_causal_claims_on_the_papers_mechanism():
    model = two_heads()
    tokens, answers = model.held_out()
    assert torch.equal(in_the_other_template(tokens)[:, :3], tokens[:, :3])
    assert torch.equal(in_the_other_template(answers), tokens[:, 3])
    assert judged("ext.subject_head_decides[ioi-1l2h]", model).values == {"value": 1}
    assert name_head_patched(model) == 0
    assert judged("ext.both_heads_needed[ioi-1l2h]", model).held


class Gated(nn.Module):
    """Class 1 where `signal` is positive. `spare` is computed and dropped."""

    def __init__(self):
        super().__init__()
        self.signal, self.spare, self.unused = nn.Identity(), nn.Identity(), nn.Identity()
        self.twice, self.turned, self.noise = nn.Identity(), nn.Identity(), nn.Dropout(0.9)
        self.memory = nn.LSTM(1, 1, batch_first=True)

    def forward(self, x):
        self.spare(x)
        x = self.noise(self.twice(self.twice(self.turned(self.signal(x).T).T)))
        total = x.sum(1) + 0 * self.memory(x[..., None])[0].sum((1, 2))
        return torch.stack([-total, total.relu_()], dim=1)


INPUTS = torch.tensor([[2.0, 1], [-3, 1], [2, -1], [-3, -1]])
CLASSES = [1, 0, 1, 0]


def test_any_module_by_its_submodules_names():
    module = Gated()
    experiment = Experiment(module, INPUTS, CLASSES)
    assert experiment.intact() == accuracy(module, tokens=INPUTS, answers=CLASSES) == 1
    assert experiment.ablate_each(["signal", "memory"]) == {"signal": 0.5, "memory": 1}
    assert experiment.ablate("turned", "zero") == 0.5
    assert experiment.patch("signal", -INPUTS, at=0) == 0
    assert experiment.patch("signal", -INPUTS, at=1) == 1
    assert module.noise.training


def test_the_mode_that_counts_is_the_one_at_each_call():
    module = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.9)).eval()
    experiment = Experiment(module, INPUTS, CLASSES, metric="loss")
    expected = experiment.intact()
    module.train()
    assert experiment.intact() == expected
    assert module[0].num_batches_tracked == 0

    experiment = Experiment(module, INPUTS, CLASSES)
    module.eval()
    experiment.intact()
    assert not module.training


def test_a_module_may_return_a_dict():
    module = Gated()
    module.register_forward_hook(lambda _, __, output: {"loss": None, "logits": output})
    assert Experiment(module, INPUTS, CLASSES).ablate("signal") == 0.5


def test_a_metric_for_outputs_that_are_no_logits():
    def closeness(outputs, targets):
        return -(outputs - targets).square()

    experiment = Experiment(nn.Sequential(nn.Identity()), INPUTS, INPUTS, metric=closeness)
    assert (experiment.intact(), experiment.ablate("0", "zero")) == (0, -3.75)


def hooks_of(*roots):
    return [list(module._forward_hooks) for root in roots for module in root.modules()]


@pytest.mark.parametrize("kind", ["own", "bridge", "module"])
def test_no_intervention_outlives_a_call_that_raises(kind):
    model, part = standard(), Head(0, 1)
    tokens = model.held_out()[0]
    if kind == "module":
        model, tokens, part = Gated(), INPUTS, "signal"
        model.signal.register_forward_hook(lambda module, _, x: x + 1)
    elif kind == "bridge":
        model = model.lens()
        model.add_hook("blocks.0.attn.hook_z", lambda z, hook: z + 1)
    before = logits_under(model, tokens, Experiment.intact)
    roots = [] if kind == "own" else [model, getattr(model, "original_model", model)]
    hooks = hooks_of(*roots)
    experiment = Experiment(model, tokens, tokens[:, 0], metric=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        experiment.ablate(part, "zero")
    name = "signal" if kind == "module" else "blocks.0.attn.hook_z"
    with pytest.raises(ZeroDivisionError):
        accuracy(model, {name: lambda _: 1 / 0}, tokens=tokens, answers=[0] * len(tokens))
    assert hooks_of(*roots) == hooks
    assert torch.equal(logits_under(model, tokens, Experiment.intact), before)


def on_module():
    return Experiment(Gated(), INPUTS, CLASSES)


def on_ioi(**how):
    return Experiment(composing_through("q"), **how)


TOKENS, ANSWERS = composing_through("q").held_out()
REFUSALS = {
    "no submodule 'signl'; it has signal": lambda: on_module().ablate("signl"),
    "unused was never called": lambda: on_module().ablate("unused", "zero"),
    "spare never reaches": lambda: on_module().ablate("spare", "zero"),
    "twice is called twice": lambda: on_module().ablate("twice"),
    "'turned' has shape .* start with the .* examples": lambda: on_module().ablate("turned"),
    "this is a Gated": lambda: on_module().ablate(Head(0, 0)),
    "heads and layers are known only": lambda: head_logits(Gated(), INPUTS),
    "only a Model has held-out": lambda: Experiment(Gated()),
    "or a module, got str": lambda: Experiment("gpt2"),
    "so no layer 2": lambda: on_ioi().ablate(Head(2, 0)),
    "so no layer -1": lambda: on_ioi().ablate(Residual(-1)),
    "so no head 1.1": lambda: on_ioi().ablate(Head(1, 1)),
    "has no MLPs": lambda: on_ioi().ablate(MLP(0)),
    "a part is Head.* got 0": lambda: on_ioi().ablate((0, 0)),
    "no part is named": lambda: on_ioi().ablate([]),
    "has no hook blocks.9": lambda: on_ioi().ablate("blocks.9.hook_mlp_out"),
    "hook_result never fired": lambda: on_ioi().ablate("blocks.0.attn.hook_result"),
    "two axes of positions": lambda: on_ioi().ablate("blocks.0.attn.hook_pattern", at=1),
    "how must be one of": lambda: on_ioi().ablate(Head(0, 0), "noise"),
    "a position below 5.* got 5": lambda: on_ioi().ablate(Head(0, 0), at=5),
    "a position below 5.* got tensor": lambda: on_ioi().ablate(Head(0, 0), at=torch.arange(5)),
    "list of different ones": lambda: on_ioi().ablate(Head(0, 0), at=[4, 2, 2]),
    "heads in to=": lambda: on_ioi().patch(Head(0, 0), TOKENS, to=Residual(2), through="q"),
    "names no position": lambda: on_ioi().ablate(Head(0, 0), at=[]),
    "unless the examples differ": lambda: on_ioi(tokens=TOKENS[:1], answers=[0]).ablate(Head(0, 0)),
    "other must have the tokens' shape": lambda: on_ioi().patch(Head(0, 0), TOKENS[:, :4]),
    "no path leads": lambda: on_ioi().patch(Head(1, 0), TOKENS, to=Head(0, 0)),
    "not the name": lambda: on_ioi().patch("hook_embed", TOKENS, to=Head(0, 0)),
    "letters q, k": lambda: on_ioi().patch(Head(0, 0), TOKENS, to=Head(1, 0), through="query"),
    "there are none": lambda: on_ioi().patch(Head(0, 0), TOKENS, through="q"),
    "go together": lambda: on_ioi(metric="logit_difference"),
    "metric must be": lambda: on_ioi(metric="kl"),
    "not a mean": lambda: on_ioi(metric=lambda logits, _: logits.mean()).intact(),
    r"shape \(60, 60\) for 60 answers": lambda: on_ioi(
        metric=lambda logits, answers: logits[:, :1] - answers
    ).intact(),
    r"shape \(7, 7\) for 7 answers": lambda: on_ioi(
        tokens=TOKENS[:8], answers=ANSWERS[:8], metric=lambda logits, y: logits[:, :1] - y
    ).intact(),
    "one example cannot tell": lambda: on_ioi(tokens=TOKENS[[0] * 9], answers=[0] * 9).sufficient(
        Head(0, 0), "zero"
    ),
    "set hook_pattern to zero there, and renormalise": lambda: on_ioi().ablate(
        "blocks.0.attn.hook_attn_scores"
    ),
    "a position below 5.* got range": lambda: on_ioi().ablate(Head(0, 0), at=range(10**12)),
    "at most 16,384 tokens": lambda: qk_circuit(standard(), tokens=range(10**12)),
    "both tokens and answers": lambda: on_ioi(tokens=TOKENS).intact(),
    "60 examples": lambda: on_ioi(tokens=TOKENS, answers=ANSWERS[:3]),
    "answers must be integers from 0 to 7": lambda: on_ioi(
        tokens=TOKENS, answers=-ANSWERS
    ).intact(),
    "tokens must lie from 0 to 7": lambda: on_ioi(tokens=TOKENS + 1, answers=ANSWERS),
    "to_tokens converts text": lambda: on_ioi(tokens=["a b"], answers=[0]),
    "need metric='logit_difference'": lambda: on_ioi().direct_effects(),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_does_not_apply_is_refused(cause):
    with pytest.raises(InputError, match=cause):
        REFUSALS[cause]()
