"""Working on a claim outside pytest."""

import json
import os
import pydoc
import re
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas
import pytest
import torch
from nbclient import NotebookClient

import circuitclaims
from circuitclaims import CustomRecipe, Pretrained, Recipe, above, claim, evaluate, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.judge.records.results import Results
from circuitclaims.model_zoo.recipes import MAX2
from circuitclaims.model_zoo.settings import Settings
from conftest import REPOSITORY

STUDY = '''
from circuitclaims.measure import accuracy

@figure(caption="Values.", alt="A line.", size=(1, 1))
def line(canvas, evidence):
    canvas.subplots().plot(evidence.values("noise"))

@torch.no_grad()
@claim("t.mixed", on=TINY, expect={"accuracy": at_least(0)}, given=lambda model: model.seed != 1,
       published={"accuracy": about(5, within=1)}, figures=[line])
def test_mixed(model):
    """Accuracy is a share."""
    return {"accuracy": accuracy(model), "noise": torch.rand(1), "grad": torch.is_grad_enabled()}

@claim("t.broken", on=TINY, expect=above(0))
def test_broken(model):
    raise KeyError("<b>oops</b>")

@pytest.mark.skipif(True, reason="later")
@claim("t.skipped", on=OTHER, expect=above(0))
def test_skipped(model):
    return 1

class TestGroup:
    @claim("t.method", on=TINY, expect=above(0))
    def test_method(self, model, seed):
        return seed
'''


@pytest.fixture
def study(project):
    project.write(STUDY)
    return project.load()


def test_pytest_a_sweeps_cell_and_evaluate_give_the_same_result(project, study, command):
    project.run("-k", "t.mixed", "--claims-record", "--zoo-seeds=8")
    project.run()
    evaluated = {c["id"]: c for c in json.loads(evaluate(study).to_json())["claims"]}
    assert evaluated == {i: claim | {"place": ""} for i, claim in project.claims.items()}
    assert evaluated["t.mixed[tiny]"]["baseline"]["usable"] == 7
    assert [claim["verdict"] for claim in evaluated.values()] == [
        "replicated", "error", "not-run", "replicated"
    ]  # fmt: skip

    command("sweep", "--claims=.", "--vary=steps=5")
    (cell,) = json.loads((project.path / "reports" / "sweep.json").read_bytes())["cells"]
    for swept, alone in zip(cell["results"]["claims"], evaluated.values(), strict=True):
        for field in ("id", "verdict", "held", "usable", "interval", "seeds", "error"):
            assert swept[field] == alone[field]
    assert not list(project.zoo.glob("other*"))


def test_a_claim_is_still_a_function(study):
    measured = study.test_mixed(load_model(study.TINY, seed=0, lens=False))
    (row,) = [r for r in evaluate(study.test_mixed, seeds=[0]).rows() if r["number"] == "accuracy"]
    assert measured["accuracy"] == row["value"]
    with pytest.raises(KeyError, match="oops"):
        study.test_broken(None)


def test_rows_leave_out_no_seed_and_no_claim(study):
    results = evaluate([study.test_mixed, study.test_broken], seeds=np.arange(3))
    frame = pandas.DataFrame(results.rows())
    assert list(frame) == ["claim", "model", "verdict", "seed", "usable", "held", "number", "value"]
    noise = frame[frame.number == "noise"]
    assert (noise.seed.tolist(), noise.value.isna().tolist()) == ([0, 1, 2], [False, True, False])
    assert frame[frame.verdict == "error"].claim.tolist() == ["t.broken[tiny]"]
    assert len(frame) == 3 * 3 + 1


def test_results_show_as_a_table_and_save_as_a_report(project, study, tmp_path):
    results = evaluate(study, seeds=2, zoo_dir=tmp_path / "mine")
    assert len(list(tmp_path.glob("mine/*/*.safetensors"))) == 2
    assert not project.report.parent.exists()
    assert re.search(r" 5 +[\d.]+ lower", repr(results))
    assert "t.broken[tiny]: KeyError" in str(results)
    table = results._repr_html_()
    assert "5 (ours is lower)" in table
    assert "&lt;b&gt;oops" in table
    assert "<b>oops" not in table

    assert results.save("reports").resolve() == project.report
    assert Results.read(project.results_file).claims[0] == results.claims[0]
    assert "evaluate([test_mixed," in project.report.read_text(encoding="utf-8")
    with pytest.raises(InputError, match="cannot write the report"):
        results.save("test_study.py")


@pytest.mark.parametrize("seeds", [0, -1, 2.5, True, "16", [], [1, 1], [-1], [0.5], range(10**12)])
def test_bad_seeds_are_refused_before_training(project, study, seeds):
    with pytest.raises(InputError, match="seeds must be a count"):
        evaluate(study, seeds=seeds)
    assert not project.zoo.exists()


def test_what_is_no_claim_or_needs_pytest_is_refused(tiny):
    @claim("t.needy", on=tiny, expect=above(0))
    def needy(model, tmp_path):
        return 1

    @claim("t.needy", on=tiny, expect=above(0))
    def twin(model):
        return 1

    other_twin = claim("t.needy", on=tiny, expect=above(0))(lambda model: 2)
    for claims, cause in [
        (needy, "uses the fixture tmp_path"),
        (len, "takes a function decorated with @claim"),
        ("max.copying", "takes a function decorated with @claim"),
        (json, "there is no claim in"),
        ([twin, other_twin], "is used twice"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(claims)


def test_a_redefined_helper_trains_again_and_an_edited_file_that_is_not_loaded_does_not(project):
    source = """
        def goal():
            return 1.0

        def train(model):
            model.bias.data.fill_(goal())

        def build():
            return torch.nn.Linear(1, 1)

        @claim("t.own", on=CustomRecipe("own", build, train, seeds=1), expect=above(0))
        def test_own(model):
            return model.bias
    """

    def value(study):
        return evaluate(study).rows()[0]["value"]

    project.write(source)
    study = project.load()
    assert value(study) == 1
    project.write(source.replace("fill_(goal())", "fill_(-goal())"))
    assert (value(study), len(project.checkpoints)) == (1, 1)

    def goal():
        return 2.0

    study.goal = goal
    assert value(study) == 2
    assert value(project.load()) == -1


def test_a_variant_is_the_recipe_that_one_would_write_out():
    short = MAX2.variant("short", steps=7, target="min", d_model=16, seeds=3)
    assert (
        short.open().facts.key
        == MAX2.overridden({"steps": "7", "target": "min", "d_model": "16"}).open().facts.key
    )
    assert (short.name, len(short.default_seeds()), MAX2.settings.steps) == ("short", 3, 5000)
    assert MAX2.stated - short.stated == {"steps", "target", "d_model", "d_head"}
    assert short.note == "As max2, with steps=7, target=min, d_model=16."


def test_every_kind_of_source_has_variants():
    def build(layer):
        return layer(1, 1)

    plain = CustomRecipe("plain", build, None, settings={"layer": torch.nn.Linear})
    other = plain.variant("other", layer=torch.nn.Embedding)
    assert plain.open().facts.key != other.open().facts.key
    assert isinstance(load_model(other), torch.nn.Embedding)
    later = Pretrained("lm", "owner/lm").variant("later", revision="v2")
    assert later.setting_values() == {"model": "owner/lm", "revision": "v2"}


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("v", {"stepz": 1}, "v: unknown setting 'stepz'"),
        ("v", {"steps": 0}, "v: steps: Input should be greater than 0"),
        ("v", {"target": "median"}, "v: target: Input should be 'max' or 'min'"),
        ("v", {"seeds": 0}, "v: seeds must be a count"),
        ("a/b", {}, "a model's name takes"),
    ],
)
def test_a_faulty_variant_is_named(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        MAX2.variant(name, **settings)


def test_completion_and_help_know_the_public_api():
    assert {"claim", "evaluate", "measure"} <= set(dir(circuitclaims))
    assert "evaluate(" in pydoc.render_doc(circuitclaims, renderer=pydoc.plaintext)
    for module in (circuitclaims, circuitclaims.measure):
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
    for function in (claim, evaluate):
        code = function.__code__
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            assert f"{name}: " in function.__doc__
    assert [name for name in Settings.model_fields if f"{name}=" not in Recipe.__doc__] == []


def test_the_example_notebook_in_a_real_kernel(tmp_path, monkeypatch, quick_processes):
    monkeypatch.setenv("AFRESH", "circuitclaims")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(REPOSITORY / "examples" / "notebook.ipynb", as_version=4)
    # Running a cell again, with a line added above its claim, replaces that claim.
    declaring = next(cell for cell in notebook.cells if "@claim" in cell.source)
    notebook.cells.append(nbformat.v4.new_code_cell("# An edit\n" + declaring.source))
    # The kernel's own choice comes too late for a Matplotlib that is already imported.
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%matplotlib inline"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    assert any("Training short" in output.get("text", "") for output in outputs)
    assert any("notebook.copying[short]" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
    saved = Results.read(tmp_path / "reports" / "results.json")
    assert [claim.judged for claim in saved.claims] == [True] * 2
