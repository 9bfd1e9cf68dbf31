"""What retrains, and what does not."""

import ast
import json
import random
import shutil
import subprocess
import sys
import textwrap
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from built import RunningMax
from rich.console import Console
from rich.progress import Progress
from safetensors import safe_open
from safetensors.numpy import save_file
from tqdm import tqdm

from circuitclaims import CustomRecipe, Recipe, evaluate, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.judge.differences import differences
from circuitclaims.model_zoo.keys import code, ownership
from circuitclaims.model_zoo.keys.digests import trainer_digest
from circuitclaims.model_zoo.recipes import BUNDLED
from circuitclaims.model_zoo.settings import DEFAULTS, Settings
from circuitclaims.model_zoo.training import forward, loop
from circuitclaims.run.plan import describe


def test_the_trainers_digest_follows_the_code_that_is_loaded(monkeypatch):
    digests = {trainer_digest()}
    for module, name, value in [
        (loop, "CURVE_POINTS", 101),
        (forward, "linear", forward.mlp),
        (forward, "EPSILON", 1e-6),
    ]:
        monkeypatch.setattr(module, name, value)
        digests.add(trainer_digest())
    monkeypatch.undo()
    assert len(digests) == 4
    assert trainer_digest() in digests


def test_the_digest_of_a_syntax_tree_is_the_same_on_every_python():
    source = "class A:\n def f(self, x=None, *, y=0):\n  return f'{x:>{y}} é', [], ''\n"
    assert code.digest(code.canonical(ast.parse(source))) == "75e98d3c28ed476e"


def build_pinned(width):
    return torch.nn.Linear(width, 1)


def train_pinned(model, seed):
    torch.nn.init.constant_(model.weight, seed)


@pytest.mark.parametrize(
    ("source", "key", "libraries"),
    [
        (BUNDLED["max2"], "076d14b936819e78", {"numpy": "1.0", "torch": "1.0"}),
        (
            CustomRecipe("pinned", build_pinned, train_pinned, settings={"width": 2}),
            "57f8c8c3545c53c7",
            {"torch": "1.0"},
        ),
    ],
    ids=["Recipe", "CustomRecipe"],
)
def test_no_users_models_are_retrained_by_accident(monkeypatch, source, key, libraries):
    """If you mean to change one of these, say so in CHANGELOG.md and record the baselines again."""
    monkeypatch.setattr(ownership, "version_at", lambda place: "1.0")
    facts = source.open().facts
    assert (facts.key, facts.libraries) == (key, libraries)


def test_no_bundled_key_rests_on_the_bytecode_of_one_python(monkeypatch):
    def keys():
        code._read.cache_clear()
        return [recipe.variant("again").open().facts.key for recipe in BUNDLED.values()]

    here = keys()
    monkeypatch.setattr(sys.implementation, "cache_tag", "another")
    assert keys() == here
    code._read.cache_clear()


def test_a_new_setting_at_its_default_changes_no_key_and_no_baseline(tiny, monkeypatch):
    class Later(Settings):
        dropout: float = 0.0

    before = describe(tiny, tiny.open().facts)
    monkeypatch.setitem(DEFAULTS, "dropout", 0.0)
    tiny.settings = Later(**dict(tiny.settings))
    after = describe(tiny, tiny.open().facts)
    assert after.settings == before.settings | {"dropout": 0}
    assert after.key == before.key
    assert differences({"tiny": before}, {"tiny": after}) == []


def test_no_default_has_changed():
    """A changed default would pass for the old one, in keys and in baselines."""
    released = (Path(__file__).parent / "samples" / "defaults.json").read_bytes()
    assert DEFAULTS.items() >= json.loads(released).items()


def test_without_pytests_private_rewriter_a_function_is_still_keyed(monkeypatch):
    def train(model):
        assert model

    monkeypatch.setitem(sys.modules, "_pytest.assertion.rewrite", None)
    code._definitions.cache_clear()
    assert CustomRecipe("own", torch.nn.Identity, train).open().facts.key
    code._definitions.cache_clear()


def test_settings_change_the_key_only_when_their_values_do():
    recipe = BUNDLED["max2"]
    assert (
        recipe.overridden({"lr": "1e-3", "d_head": "32", "grad_clip": "none"}).open().facts.key
        == recipe.open().facts.key
    )
    changes = [{"lr": "0.002"}, {"target": "min"}, {"betas": "0.9,0.95"}, {"init": "0.02"}]
    assert (
        len(
            {
                recipe.open().facts.key,
                *(recipe.overridden(change).open().facts.key for change in changes),
            }
        )
        == 5
    )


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
        return any(line.startswith("Training") and "first" in line for line in run.outlines)

    assert trains(TASK)
    assert not trains(TASK.replace("The first token.", "Another docstring.") + "# A comment\n")
    assert not trains(TASK.replace("return 1", "return 2").replace("above(0)", "above(1)"))
    assert trains(TASK.replace("while True", "while seed >= 0"))
    monkeypatch.setenv("COLUMN", "1")
    assert trains(TASK)


GLOBAL_DRAWS = """
        np.random.seed(seed)
        for draw in range(10**9):
            tokens = np.random.randint(4, size=(64, 2)) if draw {} else self.held_out(seed)[0]
            yield tokens, tokens[:, 0]
"""
DRAWING = "\n        while True:\n            yield self.held_out(seed)\n"


@pytest.mark.parametrize("when", [">= 0", "> 30"])
def test_a_task_that_draws_from_the_global_generator_is_refused(project, when):
    project.write(TASK.replace(DRAWING, GLOBAL_DRAWS.format(when)).replace("steps=2", "steps=20"))
    project.run().stderr.fnmatch_lines(["*First.training_data draws from a generator that all*"])


def test_a_task_may_seed_the_global_generator_before_every_draw(project):
    seeded = TASK.replace(
        "tokens = np.random.default_rng(seed).integers(",
        "np.random.seed(seed)\n        tokens = np.random.randint(",
    )
    project.write(seeded)
    project.run().assert_outcomes(passed=1)


def test_held_out_examples_that_differ_between_calls_are_refused(project):
    fixed = "\n        while True:\n            yield np.zeros((9, 2), int), np.zeros(9, int)\n"
    project.write(TASK.replace(DRAWING, fixed).replace("default_rng(seed)", "default_rng()"))
    project.run().stderr.fnmatch_lines(["*First.held_out gives other examples for the same seed*"])


def test_a_task_that_ignores_its_seed_is_refused(project):
    project.write(TASK.replace("default_rng(seed)", "default_rng()"))
    assert (
        "First.training_data gives other examples for the same seed" in project.run().stderr.str()
    )


# Each way hands VALUE to a function `train`.
WAYS = {
    "global": "def train(model):\n    return VALUE",
    "default": "def train(model, value=VALUE):\n    return value",
    "keyword": "for v in [VALUE]:\n    train = lambda model, *, value=v: value",
    "closure": "def make(value):\n    return lambda model: value\ntrain = make(VALUE)",
    "class attribute": "class C: ...\nC.value = VALUE\ndef train(model):\n    return C.value",
    "private attribute": "class T:\n    def __call__(self, model):\n        return self._v\n"
    "train = T()\ntrain._v = VALUE",
    "function attribute": "def train(model):\n    return train.value\ntrain.value = VALUE",
    "method": "class T:\n    __slots__ = ('v',)\n    def fit(self, _):\n        return self.v\n"
    "t = T()\nt.v = VALUE\ntrain = t.fit",
    "field's default": "@dataclass\nclass C:\n"
    "    v: object = field(default_factory=partial(id, VALUE))\n"
    "def train(model):\n    return C().v",
    "pydantic default": "class C(BaseModel):\n    v: Any = VALUE\n"
    "def train(model):\n    return C().v",
    "wrapper": "def scaled(f, value):\n    @wraps(f)\n    def wrapper(model):\n"
    "        return f(model), value\n    return wrapper\ntrain = scaled(lambda model: 0, VALUE)",
    "library's wrapper": "train = torch.no_grad()(lambda model, value=VALUE: value)",
    "cache": "@cache\ndef get(value=VALUE):\n    return value\ndef train(model):\n    return get()",
    "cached property": "class T:\n    v = cached_property(lambda self: 'its own')\n"
    "t = T()\nt.v = VALUE\ndef train(model):\n    return t.v",
    "partial": "train = partial(lambda value, model: value, VALUE)",
    "globals()": "def train(model):\n    return globals()['VALUE']",
}
CONTAINERS = [
    "X", "[0, X]", "(X,)", "{'k': X}", "deque([0] * 200 + [X] + [0] * 200)", "Namespace(_v=X)",
    "OrderedDict(k=X)", "defaultdict(list, k=X)", "namedtuple('P', 'v')(X)",
    "(lambda v: lambda: v)(X)",
]  # fmt: skip
VALUES = [
    ("1", "1.0"), ("0.1", "0.1 + 1e-16"), ("'a'", "b'a'"), ("[1]", "(1,)"), ("True", "1"),
    ("{'a', 'b', 'c', 'd'}", "{'a', 'b', 'c', 'e'}"),
    ("np.zeros(4, 'int32')", "np.zeros(4, 'float32')"),
    ("torch.eye(99)", "torch.eye(99).index_fill(0, torch.tensor(50), 2)"),
    ("torch.ones(2).bfloat16()", "torch.ones(2)"), ("torch.relu", "torch.tanh"),
    ("pandas.Series(range(999))", "pandas.Series(range(999)).replace(500, 0)"),
    ("array('d', [1] * 99)", "array('d', [1] * 98 + [2])"),
    ("re.compile('a' * 999)", "re.compile('a' * 999 + 'b')"),
    ("np.random.default_rng(0)", "np.random.default_rng(1)"),
    ("torch.nn.Dropout(0.1)", "torch.nn.Dropout(0.2)"),
    ("Enum('E', 'a b').a", "Enum('E', 'a b').b"), ("Fraction(1, 3)", "Fraction(1, 4)"),
    ("(lambda: 1)", "(lambda: 2)"), ("{'a': 1}.get", "{'a': 2}.get"),
    tuple(f"GenerationConfig.from_model_config(GPT2Config(bos_token_id={n}))" for n in (1, 2)),
]  # fmt: skip
IMPORTS = """
import re, numpy as np, pandas, torch
from argparse import Namespace
from array import array
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from functools import cache, cached_property, partial, wraps
from typing import Any
from pydantic import BaseModel
from transformers import GenerationConfig, GPT2Config
"""
PRINT_KEYS = """
import importlib, json, sys, torch
from circuitclaims import CustomRecipe
trains = {name: importlib.import_module(name).train for name in sys.argv[1:]}
recipes = {name: CustomRecipe("r", torch.nn.Identity, train) for name, train in trains.items()}
print(json.dumps({name: recipe.open().facts.key for name, recipe in recipes.items()}))
"""


def test_another_value_gives_another_key_and_the_same_value_the_same_anywhere(
    tmp_path, monkeypatch
):
    rng, studies = random.Random(0), {}
    for case, way in enumerate([*WAYS] * 10):
        holder = rng.choice(CONTAINERS).replace("X", rng.choice(CONTAINERS))
        for side, value in zip("ab", VALUES[case % len(VALUES)], strict=True):
            studies[f"study_{case}{side}"] = f"VALUE = {holder.replace('X', value)}\n{WAYS[way]}\n"

    def keys(folder, edit, order):
        (tmp_path / folder).mkdir()
        for name, source in studies.items():
            (tmp_path / folder / f"{name}.py").write_bytes(edit(IMPORTS + source).encode())
        monkeypatch.setenv("PYTHONHASHSEED", str(len(folder)))
        command = [sys.executable, "-c", PRINT_KEYS, *order(studies)]
        return json.loads(subprocess.check_output(command, cwd=tmp_path / folder))

    here = keys("here", str, list)
    assert [studies[n] for n in here if n[-1] == "a" and here[n] == here[f"{n[:-1]}b"]] == []
    there = keys("elsewhere", lambda text: text.replace("\n", "  # A comment\r\n\r\n"), reversed)
    assert [studies[name] for name in here if here[name] != there[name]] == []


def key_of(value, **options):
    return CustomRecipe("own", torch.nn.Identity, lambda model: value, **options).open().facts.key


def test_what_cannot_be_read_is_refused_with_its_name(tmp_path):
    (tmp_path / "data").touch()
    with (tmp_path / "data").open() as file, (tmp_path / "log").open("w") as log:
        for value, kind in [
            ((n for n in "ab"), "generator"),
            (Namespace(_f=file), "TextIOWrapper"),
        ]:
            with pytest.raises(
                InputError, match=f"when own needs retraining: in <lambda> → value.*{kind}"
            ):
                key_of(value)
        assert key_of([log, sys.stdout]) == key_of([log, sys.stdout])
    deep = []
    for _ in range(10_000):
        deep = [deep]
    with pytest.raises(InputError, match="nested too deeply"):
        key_of(deep)


def test_code_that_is_found_by_a_string_needs_inputs():
    def train(model):
        return __import__("helpers").adjust

    with pytest.raises(InputError, match=r"__import__ finds code by a string.*inputs="):
        CustomRecipe("own", torch.nn.Identity, train).open()
    assert CustomRecipe("own", torch.nn.Identity, train, inputs=__file__).open().facts.key


def test_a_library_that_is_found_by_a_literal_name_needs_no_inputs():
    def train(model, name="optim"):
        return import_module("torch.optim"), import_module(f"torch.{name}"), sys.modules["math"]

    assert CustomRecipe("own", torch.nn.Identity, train).open().facts.key


@pytest.mark.parametrize(
    "train",
    [
        lambda model: import_module("built"),
        lambda model, name="torch": (import_module("torch"), import_module(name)),
        lambda model: import_module(".helpers", "torch"),
    ],
    ids=["own", "computed", "relative"],
)
def test_any_other_name_still_does(train):
    with pytest.raises(InputError, match="import_module finds code by a string"):
        CustomRecipe("own", torch.nn.Identity, train).open()


@pytest.mark.parametrize("make", [Console, Progress, ThreadPoolExecutor, lambda: tqdm(total=3)])
def test_what_only_shows_progress_is_no_input(make):
    assert key_of(make()) == key_of(make())


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (lambda arrays, file: np.savez(file, **arrays), np.load),
        (save_file, lambda file: safe_open(file, "numpy")),
    ],
    ids=["npz", "safetensors"],
)
def test_an_open_archive_counts_by_its_arrays(tmp_path, save, load):
    def key(name, value):
        save({"x": np.full(2, value)}, tmp_path / name)
        return key_of(load(tmp_path / name))

    assert key("a.npz", 1) == key("b.npz", 1) != key("c.npz", 2)


def test_a_console_and_an_archive_reach_a_sweeps_worker(own):
    np.savez(own.path / "d.npz", x=4.0)
    start = "import numpy, rich.console\nD, CONSOLE = numpy.load('d.npz'), rich.console.Console()\n"
    own.write(start + GLOBAL.replace('SET["bias"]', 'CONSOLE.log(lr) or float(D["x"])'))
    arguments = ["-m", "circuitclaims.cli", "sweep", "--claims=.", "--vary=lr=1", "--workers=1"]
    subprocess.run([sys.executable, *arguments], check=True)
    assert ",value,4.0," in (own.path / "reports" / "sweep.csv").read_text()


def test_a_setting_counts_whole_where_its_repr_is_abridged():
    def key(table):
        settings = {"data": Namespace(table=table)}
        return (
            CustomRecipe("own", torch.nn.Identity, lambda model, data: 0, settings=settings)
            .open()
            .facts.key
        )

    assert key(np.zeros(9999)) != key(np.insert(np.zeros(9998), 5000, 1))


def test_a_recipe_that_training_starts_from_is_in_the_key(tiny):
    assert key_of(tiny) == key_of(tiny.variant("same")) != key_of(tiny.variant("longer", steps=6))


@dataclass(frozen=True)
class Curriculum(RunningMax):
    late: object = None

    def training_data(self, seed):
        for draw, (tokens, answers) in enumerate(super().training_data(seed)):
            yield tokens, answers if draw < 50 else self.late(answers)


def test_a_function_in_a_tasks_field_counts_though_it_acts_late():
    first = Recipe("a", Curriculum(late=lambda answers: answers))
    assert (
        first.open().facts.key
        != Recipe("a", Curriculum(late=lambda answers: 0 * answers)).open().facts.key
    )


OWN = """
from pathlib import Path
DATA = Path(__file__).parent / "data.txt"

def train(model, seed):
    assert seed >= 0
    model.bias.data.fill_(1 + float(DATA.read_text()) + float(os.environ.get("EXTRA", 0)))

OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, seeds=2, inputs=[DATA, "$EXTRA"])

@claim("t.own", on=OWN, expect=above(0))
def test_own(model):
    return model.bias
"""


@pytest.fixture
def own(project):
    project.write(OWN)
    (project.path / "data.txt").write_text("10")
    return project


def outcome(project, *options, run=None):
    trained = "Training own" in (run or project.run)(*options).stdout.str()
    return project.claims["t.own[own]"]["seeds"][0]["values"].get("value"), trained


def test_inputs_retrain_and_the_folder_does_not(own, monkeypatch):
    assert [outcome(own), outcome(own)] == [(11, True), (11, False)]
    (own.path / "data.txt").write_text("20")
    assert outcome(own) == (21, True)
    monkeypatch.setenv("EXTRA", "100")
    assert outcome(own) == (121, True)

    moved = own.pytester.mkdir("deeper") / "moved"
    moved.mkdir()
    for name in ("test_study.py", "data.txt"):
        shutil.move(own.path / name, moved)
    assert outcome(own) == (121, False)
    # Without pytest's rewriting of `assert`, and under another module name.
    assert (own.zoo / own.load("deeper/moved/test_study.py").OWN.open().folder).is_dir()
    (moved / "data.txt").unlink()
    own.run().stderr.fnmatch_lines(["ERROR: cannot read the input *data.txt: No such file*"])


CACHED = """
import functools, pathlib
DATA = pathlib.Path(__file__).with_name("data.txt")

@functools.cache
def cached(file):
    return float(file.read_text())

class Reader:
    @functools.cached_property
    def value(self):
        return float(DATA.read_text())

READER = Reader()

def train(model):
    model.bias.data.fill_({})

OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, inputs=[DATA])
"""


@pytest.mark.parametrize(("read", "at_once"), [("cached(DATA)", 2), ("READER.value", 1)])
def test_an_outdated_cache_never_trains_under_the_new_inputs_key(project, read, at_once):
    project.write(CACHED.format(read))
    (project.path / "data.txt").write_text("1")
    module = project.load()
    assert load_model(module.OWN).bias.item() == 1
    key = module.OWN.open().facts.key
    assert module.OWN.variant("filled").open().facts.key == key
    module.DATA.write_text("2")
    assert load_model(module.OWN).bias.item() == at_once
    assert load_model(project.load().OWN).bias.item() == 2


def test_an_input_that_changes_during_training_stores_nothing(own):
    own.write(OWN.replace("assert seed >= 0", "DATA.write_text('30')"))
    own.run().assert_outcomes(failed=1)
    assert "inputs are no longer what they were" in own.claims["t.own[own]"]["error"]
    assert not own.checkpoints


def test_retrain_trains_each_model_once_and_never_serves_the_old_one(own):
    own.write(OWN.replace(', inputs=[DATA, "$EXTRA"]', ""))
    outcome(own)
    run = own.run_apart("--zoo-retrain", "-n2")
    assert "2 models ready" in run.stdout.str()
    assert outcome(own) == (11, False)
    (own.path / "data.txt").write_text("unreadable")
    own.run("--zoo-retrain").assert_outcomes(failed=1)
    assert len(own.checkpoints) == 2


def test_an_old_import_never_trains_under_the_new_codes_key(own):
    old = own.load()
    own.write(OWN.replace("fill_(1 +", "fill_(2 +"))
    assert load_model(old.OWN).bias.item() == 11
    assert outcome(own) == (12, True)
    assert evaluate(old).claims[0].seeds[0].values == {"value": 11}


GLOBAL = """
SET = {"bias": 1}

def train(model, lr):
    model.bias.data.fill_(SET["bias"])

OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, seeds=2, settings={"lr": 1})

@claim("t.own", on=OWN, expect=above(0))
def test_own(model):
    return model.bias
"""


@pytest.mark.parametrize(
    "change",
    [
        "@pytest.fixture(scope='session', autouse=True)\ndef edit():\n    SET['bias'] = {}\n",
        "def test_earlier():\n    SET['bias'] = {}\n",
    ],
)
def test_a_value_that_is_changed_after_collection_is_keyed_as_training_finds_it(project, change):
    for bias, trains in ((2, True), (3, True), (2, False)):
        project.write(change.format(bias) + GLOBAL)
        assert outcome(project) == (bias, trains)
        assert (project.zoo / f"own-{project.results['models']['own']['key']}").is_dir()
    project.write(GLOBAL)
    assert outcome(project) == (1, True)


def test_a_sweeps_claims_cannot_change_what_later_cells_train(project):
    project.write(GLOBAL.replace("    return model", "    SET['bias'] = 9\n    return model"))
    arguments = ["-m", "circuitclaims.cli", "sweep", "--claims=.", "--vary=lr=1..20", "--workers=1"]
    subprocess.run([sys.executable, *arguments], check=True)
    assert (project.path / "reports" / "sweep.csv").read_text().count(",value,1.0,") == 20


CACHING_HELPER = """
from functools import cache, cached_property

class Step:
    @cached_property
    def size(self):
        return 1

@cache
def extra(n=5):
    return n and Step().size + extra(n - 1)
"""


@pytest.mark.parametrize(
    "text", ["def extra(): return 5\n", CACHING_HELPER], ids=["plain", "cache"]
)
def test_a_sweeps_worker_trains_with_the_helper_that_was_keyed(own, command, text):
    helper = own.path / "late_helper.py"
    # The key imports the helper, which then edits itself before any worker starts.
    helper.write_text(text + "open(__file__, 'w').write('def extra(): return 70')\n")
    source = OWN.replace("assert seed >= 0", "from late_helper import extra")
    own.write(
        source.replace("fill_(1 +", "fill_(extra() +")
        .replace("seed):", "seed, lr):")
        .replace("seeds=2", "seeds=1, settings={'lr': 1}")
    )
    arguments = ["-m", "circuitclaims.cli", "sweep", "--claims=.", "--vary=lr=1", "--workers=1"]
    subprocess.run([sys.executable, *arguments], check=True)
    assert ",value,15.0," in (own.path / "reports" / "sweep.csv").read_text()


def test_classes_from_notebook_cells_work_and_only_their_code_counts():
    program = textwrap.dedent('''
        from IPython.core.interactiveshell import InteractiveShell
        cell = """
        import torch
        from circuitclaims import CustomRecipe, load_model
        class Net(torch.nn.Linear):
            "Some words."
            def __init__(self):
                super().__init__(1, 1)
                self.bias.data = torch.ones(1) * 3
        NET = CustomRecipe("net", Net, None)
        print(NET.open().facts.key, load_model(NET).bias.item())
        """
        for text in (cell, cell.replace("Some", "Other"), cell.replace("3", "4")):
            InteractiveShell.instance().run_cell(text, store_history=True).raise_error()
    ''')
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    first, reworded, edited = map(str.split, lines)
    assert (first == reworded, first[0] == edited[0], first[1], edited[1]) == (
        True,
        False,
        "3.0",
        "4.0",
    )
