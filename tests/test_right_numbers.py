"""Numbers and labels that were once silently wrong, and the ordinary input that was refused."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from circuitclaims import CustomRecipe, above, at_least, at_most, claim, evaluate, includes, one_of
from circuitclaims.common.errors import InputError
from circuitclaims.measure import Experiment, Head, accuracy
from circuitclaims.model_zoo.spacing import spacing_from
from circuitclaims.report.latex import latex
from circuitclaims.report.tables import Table, seed_table
from circuitclaims.report.words.plain import first_sentence

M = CustomRecipe("m", lambda: nn.Linear(2, 1), None, seeds=4)


def results_of(measure, expect, **options):
    declared = claim("t", **({"on": M} | options), expect=expect)
    return evaluate(declared(lambda model, seed: measure(seed)))


@pytest.mark.parametrize("convert", [torch.Tensor.float, torch.Tensor.item, torch.Tensor.bfloat16])
@pytest.mark.parametrize(
    ("right", "band", "holds"),
    [
        (95, at_least(0.95), True),
        (94, at_least(0.95), False),
        (10, at_most(0.1), True),
        (99, above(0.99), False),
        (20, one_of(0.2), True),
    ],
)
def test_a_value_is_compared_at_its_own_precision(convert, right, band, holds):
    share = convert((torch.arange(100) < right).float().mean())
    (result,) = results_of(lambda seed: share, band).claims
    assert result.held == (4 if holds else 0)
    assert result.counts == ({"value": {"0.2": 4}} if band.one_of else {})


def test_a_float64_just_below_a_bound_misses_it():
    assert not at_least(0.95).holds(0.95 - 1e-9)


class FirstToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.scale = nn.Embedding.from_pretrained(torch.eye(9)), 1.0
        self.later = nn.Identity()

    def forward(self, tokens):
        return self.later(self.read(tokens) * self.scale)[:, 0]


def test_a_mean_over_a_few_prompts_of_one_length_is_refused():
    def experiment(each, **how):
        prompts = [torch.arange(n, n + length) % 9 for length in (3, 4) for n in range(each)]
        return Experiment(FirstToken(), prompts, [int(prompt[0]) for prompt in prompts], **how)

    with pytest.raises(InputError, match="only 2 have the length 3"):
        experiment(2).ablate("read")
    assert experiment(2).ablate("read", "resample") == 0
    assert experiment(2, groups=[0] * 4).ablate("read") == 0.5
    assert experiment(18).ablate("read") == pytest.approx(1 / 9)


def test_means_over_the_reference_follow_the_model():
    model, tokens = FirstToken(), torch.arange(9)[:, None]
    how = {"metric": lambda logits, _: logits.sum(1), "reference": tokens.flip(0)}
    experiment = Experiment(model, tokens, tokens[:, 0], **how)
    assert experiment.ablate("later") == pytest.approx(1)
    model.scale = 3.0
    assert experiment.ablate("later") == pytest.approx(3)


@pytest.mark.parametrize("at", ["end", 4.0, torch.tensor(0.3)])
def test_a_dict_of_parts_takes_only_positions(at):
    tokens = torch.arange(45).view(9, 5) % 9
    experiment = Experiment(FirstToken(), tokens, tokens[:, 0])
    for call in (experiment.ablate, experiment.keep, experiment.sufficient):
        with pytest.raises(InputError, match=r"pass list\(parts\)"):
            call({"read": at})


class Recurrent(nn.Module):
    def __init__(self, *, batch_first=True, noise=0.0, reads_the_state=False):
        super().__init__()
        self.embed, self.out = nn.Embedding(5, 8), nn.Linear(8, 5)
        self.rnn, self.norm = nn.GRU(8, 8, batch_first=batch_first), nn.BatchNorm1d(8)
        self.noise, self.reads_the_state = noise, reads_the_state

    def forward(self, tokens):
        outputs, state = self.rnn(self.embed(tokens))
        last = state[0] if self.reads_the_state else outputs[:, -1]
        return self.out(nn.functional.dropout(self.norm(last), self.noise))


TOKENS = torch.randint(5, (30, 4), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_an_edit_that_cannot_reach_the_output_is_refused(noise):
    dead, live = (Recurrent(noise=noise, reads_the_state=state) for state in (True, False))
    for edit in (
        lambda model: Experiment(model, TOKENS, TOKENS[:, 0]).ablate("rnn", "zero"),
        lambda model: accuracy(
            model, {"rnn": torch.zeros_like}, tokens=TOKENS, answers=TOKENS[:, 0]
        ),
    ):
        assert 0 <= edit(live) < 1
        with pytest.raises(InputError, match="never reaches"):
            edit(dead)


def test_examples_that_affect_each_other_are_refused():
    with pytest.raises(InputError, match="depends on the others in its batch"):
        accuracy(Recurrent(batch_first=False), tokens=TOKENS, answers=TOKENS[:, 0])
    model, passes = Recurrent().eval(), []
    model.out.register_forward_hook(lambda _, inputs, output: passes.append(len(output)))
    assert accuracy(model, tokens=TOKENS, answers=model(TOKENS).argmax(1)) == 1
    assert passes == [30, 30]


def test_equal_sets_are_equal_however_their_members_are_written():
    heads = {Head(9, 9), Head(10, 0), Head(9, 10)}
    assert one_of(heads) == one_of(set(map(str, heads)))
    assert one_of({2, 10, -3}) == one_of({"2", "10", "-3"})
    assert results_of(lambda seed: {(9, 9), (9, 6)}, includes((9, 9))).claims[0].held == 4


def text_of(results, folder):
    return re.sub(r"<[^>]+>|\s+", " ", results.save(folder).read_text(encoding="utf-8"))


def test_a_value_that_is_sometimes_a_label_shows_both(tmp_path):
    results = results_of(lambda s: {"a": 1, "step": "never" if s == 2 else 777}, {"a": above(0)})
    assert results.claims[0].counts == {"step": {"777": 3, "never": 1}}
    assert "It is a number in 3 seeds: 777." in text_of(results, tmp_path)


def test_a_claim_that_holds_nowhere_is_not_said_to_hold_on_some_models(tmp_path):
    wide = CustomRecipe("wide", lambda: nn.Linear(3, 1), None, seeds=2)
    how = {"on": [M, wide], "given": lambda model: model.in_features == 3, "headline": "Forms"}
    page = text_of(results_of(lambda seed: 0, above(1), **how), tmp_path)
    assert "1 does not hold" in page
    assert "On some models" not in page.partition("How to read this")[2].partition("All claims")[0]


def test_expectations_may_differ_by_model_in_kind(tmp_path):
    other = M.variant("other")
    expect = {M: {"shape": one_of("pentagon")}, other: {"size": at_most(2)}}
    results = results_of(lambda seed: {"shape": "pentagon", "size": 2}, expect, on=[M, other])
    assert "1 holds" in text_of(results, tmp_path)


def test_a_claim_that_never_reads_the_model_has_no_control():
    def through_a_closure(model):
        return max(model.in_features for _ in "a")

    for measure, controls in ((lambda model: 1, 0), (through_a_closure, 4)):
        (result,) = evaluate(claim("t", on=M, expect=above(0))(measure)).claims
        assert (len(result.control), result.weak_evidence) == (controls, bool(controls))


def macros(measure, expect):
    text = latex(results_of(measure, expect), [])
    return dict(re.findall(r"circuitclaimsset\{t\[m\]::(.*?)\}\{(.*)\}%", text)), text


def test_latex_says_what_the_results_do():
    found, _ = macros(lambda seed: "a" if seed in (123, 0) else "b", one_of("a", "c"))
    assert (found["commonest"], found["seeds:c"]) == ("a tie of a; b", "0")
    assert macros(lambda seed: {"b"}, includes("a"))[0]["member:a"] == "0"
    found, _ = macros(lambda seed: 0.9 if seed == 0 else np.nan, above(0))
    assert found["mean"] == "0.900 (of 1 finite in 4)"
    assert "NaN" not in macros(lambda seed: np.nan, above(0))[1]
    found, _ = macros(lambda seed: "head " * 20 + str(seed % 2), one_of("a"))
    assert all(f"head {ending} (2" in found["counts"] for ending in "01")


def test_csv_keeps_numbers_as_numbers_and_labels_apart():
    results = results_of(lambda seed: Head(9, 1 if seed % 2 else 10), one_of(Head(9, 1)))
    assert pd.read_csv(io.StringIO(seed_table([({}, results.claims)]).csv())).label.nunique() == 2
    table = Table(["bias"], [["-0.5"], ["-1e-3"], ["-1+1"], ["=A1"]])
    assert table.csv().split() == ["bias", "-0.5", "-1e-3", "'-1+1", "'=A1"]


def test_pandas_columns_serve_as_prompts_and_answers():
    table = pd.DataFrame({"prompt": [[1, 2], [3, 4, 5], [5, 6]], "answer": [0, 3, 5]})[1:]
    assert Experiment(FirstToken(), table.prompt, table.answer).intact() == 1


@pytest.mark.parametrize("steps", [np.linspace(0, 100, 4), torch.tensor([0, 33, 67, 100])])
def test_steps_may_come_from_an_array(steps):
    assert spacing_from(steps, "history").chosen == (0, 33, 67, 100)


def test_answers_of_minus_one_are_told_to_be_minus_a_hundred():
    with pytest.raises(InputError, match="write -100, and not -1"):
        accuracy(nn.Embedding(5, 5), tokens=TOKENS, answers=TOKENS.where(TOKENS > 1, -1))


@pytest.mark.parametrize(
    "first", ["Wang et al. Used more", "It fails, e.g. On GPT-2", "See Fig. 3 and J. Doe"]
)
def test_a_sentence_does_not_end_at_an_abbreviation(first):
    assert first_sentence(f"{first}. So ours is noisy.") == first
