"""A pretrained model is loaded whole or not at all, and no claim's edits reach another."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.models.gpt2.modeling_gpt2 import GPT2Block

from circuitclaims import Pretrained, load_model
from circuitclaims.common.errors import InputError


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "little"
    config = GPT2Config(vocab_size=4, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    config.bos_token_id = config.eos_token_id = 0
    model = GPT2LMHeadModel(config)
    model.transformer.wte.weight.data.fill_(0.5)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"<s>": 0, "a": 1, "b": 2, "c": 3}, unk_token="<s>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="<s>")
    tokenizer.save_pretrained(folder)
    return folder


def test_a_pretrained_model_from_a_folder(project, folder):
    project.write(f"""
        @claim("t.lm", on=Pretrained("little", {str(folder)!r}, seeds=3), expect=between(0.5, 0.5))
        def test_lm(model, seed):
            embedded = model.run_with_cache(torch.tensor([[seed % 4]]))[1]["hook_embed"].mean()
            model.W_E.data.zero_()
            model.add_hook("hook_embed", lambda x, hook: x + 1, is_permanent=True)
            return embedded

        @claim("t.edits", on=Pretrained("edited", {str(folder)!r}, seeds=6), expect=at_most(0))
        def test_edits(model, seed):
            embedded = model.run_with_cache(torch.tensor([[seed % 4]]))[1]["hook_embed"].mean()
            traces = [
                embedded != 0.5,
                model.compatibility_mode,
                model.cfg.use_attn_result,
                any(weight.grad is not None for weight in model.parameters()),
            ]
            [
                lambda: model(torch.tensor([[1]])).sum().backward(),
                lambda: model.enable_compatibility_mode(disable_warnings=True),
                lambda: model.set_use_attn_result(True),
                lambda: model.embed.hook_in.register_forward_hook(lambda *_: 1 / 0),
            ][seed % 4]()
            return sum(map(bool, traces))

        @claim("t.once", on=Pretrained("once", {str(folder)!r}), expect=above(0))
        def test_once(model):
            return model.W_E.mean()
    """)
    project.run_apart().assert_outcomes(passed=3)
    assert project.claims["t.once[once]"]["usable"] == 1
    assert project.claims["t.edits[edited]"]["held"] == 6
    claim = project.claims["t.lm[little]"]
    assert (claim["held"], [seed["held"] for seed in claim["control"]]) == (3, [False] * 2)
    page = project.report.read_text(encoding="utf-8")
    assert "Its samples of prompts say nothing about other training runs" in page
    assert str(folder) not in page


def edit_weights(folder, edit):
    file = folder / "model.safetensors"
    save_file(edit({name: w.clone() for name, w in load_file(file).items()}), file)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


FAULTS = {
    "lacks tensors .*such as _orig_mod": lambda folder: edit_weights(
        folder, lambda weights: {f"_orig_mod.{name}": w for name, w in weights.items()}
    ),
    "lacks tensors: transformer.ln_f.weight": lambda folder: edit_weights(
        folder, lambda weights: {n: w for n, w in weights.items() if "ln_f.weight" not in n}
    ),
    "has layers that config.json does not": lambda folder: edit_weights(
        folder, lambda weights: weights | {"transformer.h.1.ln_1.weight": torch.ones(8)}
    ),
    "has shapes that config.json does not give": lambda folder: edit_config(folder, n_positions=9),
    "has no tokenizer files": lambda folder: [file.unlink() for file in folder.glob("tokenizer*")],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_folder_that_does_not_load_whole_is_refused(folder, cause):
    FAULTS[cause](folder)
    with pytest.raises(InputError, match=cause):
        load_model(Pretrained("little", folder))


def test_an_edited_config_is_another_model_even_within_one_process(folder):
    source = Pretrained("little", folder)
    before = source.open().facts.key, load_model(source).original_model.config.activation_function
    edit_config(folder, activation_function="relu")
    assert load_model(source).original_model.config.activation_function == "relu" != before[1]
    assert source.open().facts.key != before[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: setattr(model.blocks[0].mlp, "forward", lambda x, *_, **__: 9 * x),
        lambda model: setattr(type(model.blocks[0].mlp), "forward", lambda _, x, **__: 9 * x),
        lambda model: setattr(model.ln_final.original_component, "eps", 9.0),
        lambda model: model.tokenizer.add_tokens(["a b"]),
    ],
)
def test_an_edit_never_reaches_the_next_measurement(folder, edit):
    source = Pretrained("little", folder)
    first = source.open().runs([0], None)[0].model()
    expected = first.run_with_cache("a b c")[0]
    assert source.open().runs([1], None)[0].model() is first
    edit(first)
    assert torch.equal(source.open().runs([2], None)[0].model()("a b c"), expected)


def test_the_hub_is_asked_for_the_commit_that_was_keyed(folder, monkeypatch):
    from transformers import AutoModelForCausalLM

    commit, asked = "c" * 40, []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: f"{commit}/config.json")
    monkeypatch.setattr(
        AutoModelForCausalLM,
        "from_pretrained",
        lambda *_, revision, **__: asked.append(revision) or 1 / 0,
    )
    with pytest.raises(ZeroDivisionError):
        load_model(Pretrained("hub", "owner/model"))
    assert asked == [commit]


PATCHED = """
from transformers.models.gpt2.modeling_gpt2 import GPT2Block
LM = Pretrained("little", {folder!r})

@pytest.fixture
def shifted(monkeypatch):
    monkeypatch.setattr(GPT2Block, "forward", lambda self, stream, *_, **__: 0 * stream + 7)

def stream(model):
    return model.run_with_cache(torch.tensor([[1]]))[1]["blocks.0.hook_resid_post"].mean()

@claim("t.before", on=LM, expect=below(1))
def test_before(model):
    return stream(model)

@claim("t.patched", on=LM, expect=between(7, 7))
def test_patched(model, shifted):
    return stream(model)

@claim("t.editing", on=LM, expect=below(1))
def test_editing(model):
    value = stream(model)
    GPT2Block.forward = lambda self, stream, *_, **__: 0 * stream + 9
    return value

@claim("t.after", on=LM, expect=below(1))
def test_after(model):
    return stream(model)
"""


@pytest.mark.parametrize(("selected", "count"), [("t.", 4), ("not before", 3)])
def test_a_fixtures_patch_reaches_its_own_claim_alone(project, folder, selected, count):
    forward = GPT2Block.forward
    load_model(Pretrained("imports", folder))
    project.write(PATCHED.format(folder=str(folder)))
    project.run("-k", selected).assert_outcomes(passed=count, deselected=4 - count)
    assert GPT2Block.forward is forward


def test_a_model_from_load_model_is_the_callers_own(folder):
    source = Pretrained("little", folder)
    assert load_model(source) is not source.open().runs([0], None)[0].model()


SAMPLES = """
def data(seed):
    {seeding}
    return torch.randint(4, (2, 8))

@claim("t.lm", on=Pretrained("little", {folder!r}), expect=above(0))
def test_lm(model, seed):
    return {sign} * (1 + {spread} * data(seed).sum()) * model(data(seed)).isfinite().all()
"""


@pytest.fixture
def sampling(project, folder):
    load_model(Pretrained("imports", folder))

    def run(*options, seeding="torch.manual_seed(42)", sign=1, spread=0):
        project.write(SAMPLES.format(folder=str(folder), seeding=seeding, sign=sign, spread=spread))
        project.output = project.run("--zoo-seeds=8", *options).stdout.str()
        return project.claims["t.lm[little]"]

    return run


def test_identical_samples_count_as_one(sampling, project):
    claim = sampling("--claims-settle")
    assert (claim["held"], claim["usable"], claim["identical"]) == (1, 1, 8)
    assert claim["settled"] is False
    assert "all 8 samples gave the same values" in project.output
    assert "so they count as one" in project.report.read_text(encoding="utf-8")


def test_different_samples_that_give_the_same_value_all_count(sampling):
    assert sampling(seeding="")["held"] == 8


FIXED, SATURATED, VARYING = {}, {"seeding": ""}, {"seeding": "", "spread": 1}


@pytest.mark.parametrize(
    ("then", "now"), [(FIXED, FIXED), (SATURATED, FIXED), (VARYING, FIXED), (FIXED, VARYING)]
)
def test_counting_samples_as_one_hides_no_regression(sampling, then, now):
    sampling("--claims-record", **then)
    assert sampling(sign=-1, **now)["regressed"]


def test_a_baseline_that_counted_identical_samples_is_read_as_one(sampling):
    sampling("--claims-record", **SATURATED)
    assert sampling()["baseline"]["seeds"] == 1
