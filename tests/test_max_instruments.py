"""The max study's measurements, on models whose answers are known."""

import json

import pytest
import torch
from built import judged, max_circuit, scrambled
from safetensors.torch import load_file

from circuitclaims import Model
from circuitclaims.claims import max_measures as measures
from circuitclaims.measure import accuracy, head_logits, positive_share
from circuitclaims.model_zoo.tasks.extremum import Extremum

SHUFFLED = torch.tensor([7, 12, 1, 14, 4, 9, 2, 11, 15, 0, 6, 13, 3, 10, 8, 5])


def test_a_perfect_max_circuit():
    model = max_circuit()
    assert accuracy(model) == 1
    assert measures.monotonicity(model) == pytest.approx(1)
    assert measures.copying(model) == pytest.approx(1)
    for name in ("query_independent", "copying_diagonal", "size_axis", "size_axis_attention"):
        assert judged(f"max.{name}[max3]", model).values["value"] == pytest.approx(1)
    assert judged("max.top_contributor[max3]", model).values["value"] == 1
    assert judged("max.ov_writes_axis[max3]", model).values["value"] == pytest.approx(1)
    assert judged("ext.qk_reads_axis[max3]", model).values["value"] > 0.99
    assert judged("ext.sign_flip_gives_min[max3]", model).values["value"] == 1
    assert judged("proof.linear_gap[max4]", model).values["value"] == pytest.approx(1)
    assert judged("proof.rank_one[max4]", model).held


def test_only_repeats_of_the_maximum_lower_a_perfect_share():
    # The two tokens are equal in 1 of 16 sequences, and the first then gets half.
    assert measures.contributions(max_circuit(2)).share == pytest.approx(1 - 1 / 32, abs=0.01)


def test_the_variance_on_pc1():
    # The sizes' squared deviations sum to 340, and the one-hot part adds 1 to each of 15 axes.
    share = measures.principal_components(max_circuit()).variance_shares[0]
    assert share == pytest.approx(341 / 355)


def test_the_mirror():
    for_max, for_min = max_circuit(), max_circuit(target="min")
    assert accuracy(for_min) == 1
    assert measures.monotonicity(for_min) == pytest.approx(-1)
    assert judged("min.mirror[max5+min5]", (for_max, for_min)).held
    assert not judged("min.mirror[max5+min5]", (for_max, for_max)).held
    assert not judged("min.mirror[max5+min5]", (for_max, max_circuit(target="min", copy=-1))).held


def test_an_anti_copier():
    model = max_circuit(copy=-10)
    assert measures.copying(model) == pytest.approx(-1)
    assert judged("max.copying_diagonal[max3]", model).values["value"] == 0
    assert accuracy(model) == 0


def test_shuffled_keys():
    squared_gaps = float(((SHUFFLED - torch.arange(16)) ** 2).sum())
    expected = 1 - 6 * squared_gaps / (16 * 255)
    assert measures.monotonicity(max_circuit(sizes=SHUFFLED)) == pytest.approx(expected)


def test_uniform_attention_shares_the_logit_among_tokens_that_all_write_it():
    model = leaking()
    assert measures.contributions(model).share == pytest.approx(1 / 3)
    assert measures.contributions(model).ratio == pytest.approx(1 / 2)


def leaking():
    model = max_circuit(sharpness=0)
    model.weights["blocks.0.attn.W_O"][0, :16, :16] = 1
    return model


@pytest.mark.parametrize(
    ("claim_id", "broken"),
    [
        ("max.accuracy[max3]", max_circuit(sizes=SHUFFLED)),
        ("max.monotonicity[max3]", max_circuit(sizes=SHUFFLED)),
        ("max.monotonicity[max3]", max_circuit(sharpness=0)),
        ("max.copying[max3]", max_circuit(copy=-10)),
        ("max.logit_share[max3]", leaking()),
        ("max.size_axis[max3]", max_circuit(sizes=SHUFFLED)),
    ],
)
def test_a_headline_claim_fails_on_a_model_built_to_break_it(claim_id, broken):
    assert judged(claim_id, max_circuit(d_vocab=64)).held
    assert not judged(claim_id, broken).held


def test_the_strict_copying_score_drops_complex_pairs():
    circuit = torch.tensor([[3.0, -4, 0], [4, 3, 0], [0, 0, 10]], dtype=torch.float64)
    assert positive_share(circuit) == pytest.approx(16 / 20)
    assert measures.strictly_positive_share(circuit) == pytest.approx(10 / 20)


@pytest.mark.parametrize("norm", ["none", "ln", "lnpre", "rms"])
@pytest.mark.parametrize("heads", [1, 3])
def test_the_positions_parts_add_up_to_what_the_heads_write(heads, norm):
    model = scrambled(Extremum(5, 11), seed=heads, d_model=12, n_heads=heads, norm=norm)
    # These belong to no position.
    for name in {"blocks.0.attn.b_V", "blocks.0.ln1.b"} & model.weights.keys():
        model.weights[name].zero_()
    tokens, answers = model.held_out()
    expected = head_logits(model, tokens).sum(1).gather(1, answers[:, None])[:, 0]
    total = measures.parts_through_norms(model, tokens, answers).sum(1)
    torch.testing.assert_close(total, expected, atol=2e-4, rtol=1e-5)


def test_the_first_norms_bias_is_in_no_positions_part():
    model = scrambled(Extremum(5, 11), seed=0, d_model=12, norm="ln")
    # The same model, with that bias moved into those of the queries, keys and values.
    weights, shift = model.weights, model.weights["blocks.0.ln1.b"]
    moved = {
        f"blocks.0.attn.b_{p}": weights[f"blocks.0.attn.b_{p}"]
        + shift @ weights[f"blocks.0.attn.W_{p}"]
        for p in "QKV"
    }
    twin = model.edited(moved | {"blocks.0.ln1.b": 0 * shift})
    parts = [measures.parts_through_norms(m, *model.held_out()) for m in (model, twin)]
    torch.testing.assert_close(*parts, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("norm", ["none", "ln", "rms"])
def test_keys_without_positions_are_those_of_a_model_that_has_none(norm):
    model = scrambled(Extremum(3, 7), seed=0, d_model=8, norm=norm)
    blind, key = model.edited({"pos_embed.W_pos": torch.zeros(3, 8)}), "blocks.0.attn.hook_k"
    (keys,) = blind.activations(model.held_out()[0], [key])
    expected = accuracy(model, {key: lambda _: keys})
    assert judged("proof.position_free[max4]", model).values["value"] == expected != accuracy(model)


def test_the_reference_model(reference):
    expected = json.loads((reference / "max2.json").read_text())
    model = Model(load_file(reference / "max2.safetensors"), Extremum(2, data="split"), 0)
    for name, claim, number, tolerance in [
        ("accuracy", "accuracy", "value", 0.005),
        ("logit_share", "logit_share", "share", 0.005),
        ("monotonicity", "monotonicity", "value", 1e-4),
        ("copying", "copying", "score", 1e-4),
        ("pc1_value", "size_axis", "value", 1e-4),
        ("pc1_attention", "size_axis_attention", "value", 1e-4),
        ("pc1_variance", "size_axis_variance", "value", 1e-4),
    ]:
        measured = judged(f"max.{claim}[max2]", model).values[number]
        assert measured == pytest.approx(expected[name], abs=tolerance), name


@pytest.mark.parametrize(("length", "held_out"), [(2, 1229), (3, 78644)])
def test_the_split_keeps_held_out_sequences_out_of_training(length, held_out):
    task = Extremum(length, data="split")
    tokens, answers = task.held_out(0)
    unseen = set(map(tuple, tokens.tolist()))
    assert len(unseen) == held_out
    assert (answers == tokens.max(1)).all()
    assert unseen.isdisjoint(map(tuple, next(task.training_data(0))[0].tolist()))
    assert unseen != set(map(tuple, task.held_out(1)[0].tolist()))


@pytest.mark.parametrize("hook", ["attn.hook_result", "attn.hook_q_input", "attn.hook_attn_scores"])
def test_a_hook_that_would_mislead_is_refused(hook):
    with pytest.raises(ValueError, match=hook):
        accuracy(max_circuit(), {f"blocks.0.{hook}": lambda activation: activation * 0})


def test_an_edit_in_place_stays_on_its_own_path_and_run():
    model = max_circuit()
    tokens, _ = model.held_out()
    (keys,), seen = model.activations(tokens, ["blocks.0.attn.hook_k"]), []
    hooks = {"blocks.0.attn.q.hook_in": torch.Tensor.zero_, "blocks.0.attn.hook_k": seen.append}
    assert accuracy(model, hooks) < 0.9
    assert torch.equal(seen[0], keys)
    assert accuracy(model) == 1


def test_a_lens_keeps_its_weights_when_another_model_runs():
    model = scrambled(Extremum(3, 16), seed=0, d_model=18)
    tokens, _ = model.held_out()
    bridge, expected = model.lens(), model.logits(tokens)
    accuracy(max_circuit())
    torch.testing.assert_close(bridge(tokens)[:, -1], expected, atol=1e-4, rtol=1e-4)


def test_a_hook_may_run_another_model_of_the_same_shape():
    model, donor = (scrambled(Extremum(3, 16), seed=seed, d_model=18) for seed in (0, 1))
    tokens, name = model.held_out()[0], "blocks.0.attn.hook_pattern"
    (beforehand,) = donor.activations(tokens, [name])
    patched = model.logits(tokens, {name: lambda _: donor.activations(tokens, [name])[0]})
    assert torch.equal(patched, model.logits(tokens, {name: lambda _: beforehand}))
    assert not torch.equal(patched, model.logits(tokens))


def test_transformer_lens_habits_work_or_are_named():
    model, name, seen = max_circuit(), "blocks.0.attn.hook_z", []
    assert accuracy(model, {name: lambda z, hook: seen.append(hook.name) or z * 0}) < 0.9
    assert seen[0].startswith("blocks.0.attn")
    with pytest.raises(ValueError, match="hooks must be a dict"):
        accuracy(model, [(name, print)])
    with pytest.raises(ValueError, match="names must be a list"):
        model.activations(model.held_out()[0], name)
    with pytest.raises(ValueError, match="has no hook hook_zz"):
        accuracy(model, {"hook_zz": print})


def test_a_hook_that_raises_is_gone_from_the_next_run():
    with pytest.raises(ZeroDivisionError):
        accuracy(max_circuit(), {"blocks.0.attn.hook_z": lambda z: 1 / 0})
    assert accuracy(max_circuit()) == 1
