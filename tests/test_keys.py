"""What retrains, and what does not."""

import ast
import shutil

import pytest

from circuitclaims.model_zoo.keys.digests import digest, trainer_digest
from circuitclaims.model_zoo.keys.fingerprint import canonical
from circuitclaims.model_zoo.recipes import BUNDLED
from conftest import REPOSITORY


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("# The sum gives", "# Summing gives", True),
        ("Train a stack of seeds.", "Train seeds.", True),
        ("\n", "\r\n", True),
        ("optimizer.step()", "pass", False),
        ("CURVE_POINTS = 100", "CURVE_POINTS = 101", False),
    ],
)
def test_the_trainers_digest_follows_code_alone(tmp_path, old, new, same):
    folder = shutil.copytree(REPOSITORY / "model_zoo" / "training", tmp_path / "training")
    source = (folder / "loop.py").read_text(encoding="utf-8")
    assert old in source
    (folder / "loop.py").write_bytes(source.replace(old, new).encode())
    assert (trainer_digest(folder) == trainer_digest()) == same


def test_the_digest_of_a_syntax_tree_is_the_same_on_every_python():
    source = "class A:\n def f(self, x=None, *, y=0):\n  return f'{x:>{y}} é', [], ''\n"
    assert digest(canonical(ast.parse(source))) == "75e98d3c28ed476e"


def test_settings_change_the_key_only_when_their_values_do():
    recipe = BUNDLED["max2"]
    assert recipe.overridden({"lr": "1e-3", "d_head": "32", "grad_clip": "none"}).key == recipe.key
    changes = [{"lr": "0.002"}, {"target": "min"}, {"betas": "0.9,0.95"}, {"init": "0.02"}]
    assert len({recipe.key, *(recipe.overridden(change).key for change in changes)}) == 5


TASK = '''
from dataclasses import dataclass
import numpy as np

@dataclass(frozen=True)
class First(Task):
    """The first token."""
    d_vocab: int = 4
    length: int = 2

    def training_data(self, seed):
        while True:
            yield self.held_out(seed)

    def held_out(self, seed):
        tokens = np.random.default_rng(seed).integers(4, size=(64, 2))
        return tokens, tokens[:, int(os.environ.get("COLUMN", 0))]

@claim("t.own", on=Recipe("first", First(), steps=2, seeds=1), expect=above(0))
def test_own(model):
    return 1
'''


def test_a_task_retrains_for_its_code_and_its_data_but_not_for_words_or_claims(
    project, monkeypatch
):
    def trains(source):
        project.write(source)
        run = project.run()
        run.assert_outcomes(passed=1)
        return "training first" in run.stdout.str()

    assert trains(TASK)
    assert not trains(TASK.replace("The first token.", "Another docstring.") + "# A comment\n")
    assert not trains(TASK.replace("return 1", "return 2").replace("above(0)", "above(1)"))
    assert trains(TASK.replace("while True", "while 1"))
    monkeypatch.setenv("COLUMN", "1")
    assert trains(TASK)


def test_a_task_that_ignores_its_seed_is_refused(project):
    project.write(TASK.replace("default_rng(seed)", "default_rng()"))
    assert (
        "First.training_data gives other examples for the same seed" in project.run().stderr.str()
    )
