"""Models with LayerNorm, MLPs or a loss at every position, everywhere that a recipe goes."""

import json
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from built import RunningMax, judged, outside, scrambled
from safetensors.torch import load_file, save_file

from circuitclaims import Model, Recipe, Released, load_model
from circuitclaims.claims import max_measures
from circuitclaims.claims.max_bound import certified_accuracy
from circuitclaims.common.errors import InputError
from circuitclaims.measure import (
    Experiment,
    accuracy,
    attention_by_role,
    attention_pattern,
    composition_drop,
    head_logits,
)
from circuitclaims.model_zoo.architecture import Operations
from circuitclaims.model_zoo.recipes import MAX2_LN
from circuitclaims.model_zoo.store.checkpoint import Checkpoint
from circuitclaims.model_zoo.tasks.extremum import Extremum

STANDARD = {"n_layers": 2, "n_heads": 2, "d_model": 8, "d_mlp": 12, "act_fn": "gelu", "n_ctx": 7}
each_norm = pytest.mark.parametrize("norm", ["none", "ln", "lnpre", "rms"])
# A file that does badly is tried under every setting that is not named, which takes seconds.
NAMED = {"attention": "causal", "positional_embedding_type": "standard"}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def standard(norm, **changes):
    return scrambled(RunningMax(), seed=1, scale=0.5, norm=norm, **STANDARD | changes)


def from_reference(reference, name, norm):
    expected = json.loads((reference / "standard.json").read_text())
    settings = expected.pop("config")
    recipe = Recipe("theirs", Extremum(6, settings.pop("d_vocab")), norm=norm, **settings)
    model = outside(recipe, reference / f"{name}.safetensors", **NAMED).runs([0], None)[0].model()
    return model, {field: torch.tensor(values) for field, values in expected.items()}


def test_the_reference_transformers_logits(reference):
    model, expected = from_reference(reference, "standard", "ln")
    logits = model.logits(expected["tokens"], every_position=True)
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)


def test_the_folded_reference_transformers_log_probabilities(reference):
    model, expected = from_reference(reference, "standard-folded", "lnpre")
    found = model.logits(expected["tokens"], every_position=True).log_softmax(2)
    torch.testing.assert_close(found, expected["logits"].log_softmax(2), atol=1e-4, rtol=0)


def test_the_reference_max_model_with_layer_norm(reference):
    expected = json.loads((reference / "max2-ln.json").read_text())
    weights = load_file(reference / "max2-ln.safetensors")
    model = Model(weights, MAX2_LN.task, 0, (), Operations(norm="ln"))
    for name, claim, number, tolerance in [
        ("accuracy", "accuracy", "value", 0.005),
        ("logit_share", "logit_share", "share", 0.005),
        ("monotonicity", "monotonicity", "value", 1e-4),
        ("copying", "copying", "score", 1e-4),
        ("pc1_value", "size_axis", "value", 1e-4),
        ("pc1_attention", "size_axis_attention", "value", 1e-4),
        ("pc1_variance", "size_axis_variance", "value", 1e-4),
    ]:
        measured = judged(f"max.{claim}[max2-ln]", model).values[number]
        assert measured == pytest.approx(expected[name], abs=tolerance), name


@each_norm
@pytest.mark.parametrize("position", [-1, 2])
def test_the_heads_logits_are_all_of_the_logits_when_nothing_else_writes(norm, position):
    model = standard(norm, n_layers=1, d_mlp=0)
    for name in {"blocks.0.attn.b_O", "ln_final.b", "unembed.b_U"} & model.weights.keys():
        model.weights[name].zero_()
    # The heads write to one half of the stream, and the embeddings, with mean zero, to the other.
    model.weights["blocks.0.attn.W_O"][..., :4] = 0
    model.weights["unembed.W_U"][:4] = 0
    for name in ("embed.W_E", "pos_embed.W_pos"):
        model.weights[name][:, 4:] = 0
        model.weights[name][:, :4] -= model.weights[name][:, :4].mean(1, keepdim=True)
    tokens = model.held_out()[0]
    expected = model.logits(tokens, every_position=True)[:, position].double()
    found = head_logits(model, tokens, position=position).sum(1)
    torch.testing.assert_close(found, expected, **CLOSE)


@each_norm
def test_composition_drop_gives_the_reader_the_stream_of_a_silent_writer(norm):
    model = standard(norm, d_mlp=0)
    tokens, writing = model.held_out()[0], ["blocks.0.attn.W_O", "blocks.0.attn.b_O"]
    silent = model.edited({name: 0 * model.weights[name] for name in writing})
    (without,) = silent.activations(tokens, ["blocks.1.attn.q.hook_in"])
    expected = [
        accuracy(model) - accuracy(model, {f"blocks.1.attn.{path}.hook_in": lambda _: without})
        for path in "qkv"
    ]
    assert [composition_drop(model, path) for path in "qkv"] == expected != [0, 0, 0]


def test_a_layer_cannot_read_a_later_one():
    with pytest.raises(InputError, match="layer 0 cannot read layer 1"):
        composition_drop(standard("ln"), "q", writer=1, reader=0)
    with pytest.raises(InputError, match="n_layers=2, so no layer 2"):
        composition_drop(standard("ln"), "q", reader=2)


def test_a_position_in_place_of_a_role_is_named():
    with pytest.raises(InputError, match=r"one of the roles \['last'\], got -1"):
        attention_by_role(torch.ones(1, 1, 2, 2), {"last": 1}, -1)


def test_accuracy_counts_only_the_positions_that_have_an_answer():
    model = standard("ln")
    tokens, answers = model.held_out()
    model.weights["unembed.b_U"][6] = 1e4
    asked = int((tokens > 0).sum())
    assert accuracy(model) == int((answers == 6).sum()) / asked
    assert (-Experiment(model, metric="loss").scores()).exp().sum() / asked == pytest.approx(
        accuracy(model)
    )


def test_only_bidirectional_attention_looks_ahead():
    tokens = standard("ln").held_out()[0]
    assert not attention_pattern(standard("ln"), tokens).triu(1).any()
    assert attention_pattern(standard("ln", attention="bidirectional"), tokens).all()


def test_spare_positions_change_no_measurement():
    model = scrambled(Extremum(3, 9), seed=0, d_model=8, scale=0.4)
    W_pos = torch.cat([model.weights["pos_embed.W_pos"], 9 * torch.ones(2, 8)])
    longer = Model(model.weights | {"pos_embed.W_pos": W_pos}, model.task, 0)
    for claim in ("max.monotonicity[max3]", "max.logit_share[max3]", "proof.position_free[max4]"):
        assert judged(claim, longer) == judged(claim, model)
    assert torch.equal(max_measures.qk_table(longer, 1), max_measures.qk_table(model, 1))
    assert certified_accuracy(longer) == certified_accuracy(model)


def test_the_posts_formula_is_the_true_decomposition_only_without_layer_norm():
    plain, normed = (scrambled(Extremum(3, 9), 0, n_heads=2, norm=n) for n in ("none", "ln"))
    for model, agree in ((plain, True), (normed, False)):
        tokens, answers = model.held_out()
        by_formula = max_measures.parts_by_formula(model, tokens, answers)
        exact = max_measures.parts_through_norms(model, tokens, answers)
        assert torch.allclose(by_formula, exact, atol=1e-4) == agree


@pytest.mark.parametrize("settings", [{"norm": "rms"}, {"d_mlp": 4}])
def test_the_bound_refuses_what_it_cannot_certify(settings):
    with pytest.raises(ValueError, match="no MLP or norm"):
        certified_accuracy(scrambled(Extremum(3, 9), 0, **settings))


@each_norm
@pytest.mark.parametrize("form", ["weights", "bridge"])
def test_an_outside_file_with_norms_and_mlps(tmp_path, norm, form):
    model = standard(norm)
    torch.save(model.weights if form == "weights" else model.lens().state_dict(), tmp_path / "m.pt")
    recipe = Recipe("theirs", model.task, norm=norm, **STANDARD)
    loaded = outside(recipe, tmp_path / "m.pt", **NAMED).runs([0], None)[0].model()
    torch.testing.assert_close(loaded.weights, model.weights, rtol=0, atol=0)
    assert loaded.operations == model.operations


@pytest.mark.parametrize(
    ("saved", "read", "cause"),
    [("ln", "rms", "norm=ln"), ("rms", "ln", "another norm"), ("lnpre", "ln", "norm=lnpre")],
)
def test_an_outside_file_with_another_norm_is_refused(tmp_path, saved, read, cause):
    save_file(standard(saved).weights, tmp_path / "m.safetensors")
    with pytest.raises(InputError, match=cause):
        outside(Recipe("r", RunningMax(), norm=read, **STANDARD), tmp_path / "m.safetensors")


def test_a_checkpoint_states_its_architecture_and_opens_by_its_path(tmp_path):
    hidden = {"norm": "lnpre", "attention": "bidirectional"}
    recipe = Recipe("mine", RunningMax(), steps=3, **STANDARD | hidden)
    model = load_model(recipe, zoo_dir=tmp_path, lens=False)
    (path,) = tmp_path.glob("*/*.safetensors")
    stated = Checkpoint.from_bytes(path.read_bytes()).metadata["architecture"]
    rest = {"d_head": 4, "d_vocab": 7, "d_vocab_out": 7, "positional_embedding_type": "standard"}
    assert stated == STANDARD | hidden | rest
    tokens = model.held_out()[0]
    expected = model.logits(tokens, every_position=True)
    torch.testing.assert_close(load_model(path)(tokens), expected)
    with pytest.raises(InputError, match="trained with attention=bidirectional"):
        outside(recipe.variant("causal", attention="causal"), path)


ARCHITECTURE_STUDY = """
    @claim("t.shape", on=TINY, expect={"d_mlp": at_least(0)})
    def test_shape(model):
        cfg = model.lens().cfg
        return {
            "d_mlp": model.architecture.d_mlp,
            "n_ctx": cfg.n_ctx,
            "rms": cfg.normalization_type == "RMS",
            "silu": cfg.act_fn == "silu",
            "looks_ahead": cfg.attention_dir == "bidirectional",
        }
"""
SETTINGS = ["norm=RMS", "d_mlp=6", "act_fn=silu", "attention=bidirectional", "n_ctx=4"]
SHAPE = {"d_mlp": 6, "n_ctx": 4, "rms": 1, "silu": 1, "looks_ahead": 1}


def test_the_settings_reach_the_model_from_the_command_line_and_from_files(project):
    project.write(ARCHITECTURE_STUDY)
    options = [f"--zoo-set={setting}" for setting in SETTINGS]
    project.run(*options).assert_outcomes(passed=1)
    assert project.claims["t.shape[tiny]"]["seeds"][0]["values"] == SHAPE
    outside = f"--zoo-checkpoint=tiny={project.checkpoints[0].parent}"
    project.run(outside, *options).assert_outcomes(passed=1)
    assert project.claims["t.shape[tiny]"]["seeds"][0]["values"] == SHAPE
    project.run(outside).stderr.fnmatch_lines(["*trained with norm=rms*--zoo-set=tiny.norm=rms"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"norm": "batch"}, "norm: Input should be 'none', 'ln', 'lnpre' or 'rms'"),
        ({"act_fn": "gelu"}, "act_fn gelu would do nothing without an MLP"),
        ({"d_mlp": 4, "act_fn": "tanh"}, "act_fn: Input should be 'relu'"),
        ({"d_mlp": -1}, "d_mlp: Input should be greater than or equal to 0"),
        ({"n_ctx": 4}, "n_ctx 4 is less than the task's length, 5"),
        ({"norm": "ln", "d_model": 1}, "leaves nothing of d_model 1"),
    ],
)
def test_settings_that_cannot_go_together(settings, cause):
    with pytest.raises(InputError, match=cause):
        Recipe("bad", RunningMax(), **settings)


@pytest.mark.parametrize("method", ["training_data", "held_out"])
@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ("tokens[:, 1:]", "*answers of shape (n,) or (n, 3), got (9, 3) and (9, 2)"),
        ("tokens[..., None]", "*got (9, 3) and (9, 3, 1)"),
        ("tokens - 1", "*or -100 for no answer, got int64 from -1 to -1"),
        ("tokens - 100", "*gives -100 for every answer"),
    ],
)
def test_answers_of_the_wrong_shape_get_one_line_before_any_training(
    project, method, answers, cause
):
    pairs = dict.fromkeys(["training_data", "held_out"], "tokens") | {method: answers}
    project.write(f"""
        from dataclasses import dataclass
        tokens = torch.zeros(9, 3, dtype=int)

        @dataclass(frozen=True)
        class Wrong(Task):
            d_vocab, length = 4, 3

            def training_data(self, seed):
                while True:
                    yield tokens, {pairs["training_data"]}

            def held_out(self, seed):
                return tokens, {pairs["held_out"]}

        @claim("t.any", on=Recipe("wrong", Wrong(), steps=1), expect=above(0))
        def test_any(model):
            return 1
    """)
    run = project.run()
    run.stderr.fnmatch_lines([f"ERROR: Wrong{cause}"])
    assert (run.ret, project.checkpoints) == (4, [])


@dataclass(frozen=True)
class WithOwnFields(RunningMax):
    norm: float = 2.0
    n_ctx: int = 3


@pytest.mark.parametrize(
    "declare", [partial(Recipe, "mine"), partial(Released, "mine", "m.pt")], ids=["recipe", "files"]
)
def test_a_tasks_field_may_not_have_a_settings_name(declare):
    with pytest.raises(InputError, match="field 'n_ctx' has a setting's name; rename the field"):
        declare(task=WithOwnFields())
