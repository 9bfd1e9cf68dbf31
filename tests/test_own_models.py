"""The user's own module and training function."""

import re
import sys
from argparse import Namespace

import pytest
import torch

from circuitclaims import CustomRecipe, load_model
from circuitclaims.common.errors import InputError

CUSTOM = '''
import helpers
from torch import nn

GOAL = 3.0

def build(width):
    model = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Linear(width, width))
    model[2].weight = model[0].weight
    return model

def train(model, seed, scale):
    """Sets one bias."""
    model[2].bias.data.fill_(helpers.adjust(GOAL * scale) + seed)
    return [2.0, 1.0]

OWN = CustomRecipe("own", build, train, settings={"width": 4, "scale": 1}, seeds=2)

@claim("t.own", on=OWN, expect=at_least(1))
def test_own(model, seed):
    value = model[2].bias[0].item() - seed
    model[2].bias.data.zero_()
    return value
'''


@pytest.fixture
def own(project):
    (project.path / "helpers.py").write_text("def adjust(x):\n    return x\n")
    project.write(CUSTOM)
    return project


def measured(project, *arguments):
    run = project.run(*arguments)
    run.assert_outcomes(passed=1)
    return project.claims["t.own[own]"]["seeds"][0]["values"][
        "value"
    ], "Training own" in run.stdout.str()


def test_a_custom_model_is_cached_until_its_training_changes(own):
    assert measured(own) == (3, True)
    assert [seed["held"] for seed in own.claims["t.own[own]"]["control"]] == [False, False]
    assert len(own.checkpoints) == 2
    own.write(CUSTOM.replace("Sets one bias.", "Other words.").replace("(1))", "(2))"))
    assert measured(own) == (3, False)
    own.write(CUSTOM.replace("GOAL = 3.0", "GOAL = 4.0"))
    assert measured(own) == (4, True)
    (own.path / "helpers.py").write_text("def adjust(x):\n    return x + 10\n")
    assert measured(own) == (14, True)
    assert measured(own, "--zoo-set=scale=0.5") == (12, True)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("import tools.maths", "tools.maths.adjust"),
        ("import tools.maths as maths", "maths.adjust"),
        ("from tools import maths", "maths.adjust"),
        ("from tools.maths import adjust as fix", "fix"),
    ],
)
@pytest.mark.parametrize("has_init", [True, False])
def test_a_helper_imported_inside_the_function_is_in_the_key(own, statement, call, has_init):
    tools = own.pytester.mkpydir("tools") if has_init else own.pytester.mkdir("tools")
    source = CUSTOM.replace('"""Sets one bias."""', statement).replace("helpers.adjust", call)
    own.write(source)
    (tools / "maths.py").write_text("def adjust(x):\n    return x\n")
    assert measured(own) == (3, True)
    assert measured(own) == (3, False)
    (tools / "maths.py").write_text("def adjust(x):\n    return x + 10\n")
    assert measured(own) == (13, True)


def test_finding_a_key_imports_no_library():
    def train(model):
        import this

        import not_installed

        return this, not_installed

    assert CustomRecipe("own", torch.nn.Identity, train).open().facts.key
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("return [1.0, float('nan')]", "own seed 123 diverged"),
        ("return build(4)", "train returned another module"),
        ("model[1].forward = abs", "train changed model.1.forward, and only data can be stored"),
        ("return torch.tensor(float('inf'))", "own seed 123 diverged"),
        ("return object()", "train must return nothing or its losses"),
        ("return {1: 2.0}", "train must return nothing or its losses"),
        ("raise KeyError('oops')", "KeyError: 'oops' (at test_study.py:"),
    ],
)
def test_failed_training_is_an_error(own, ending, message):
    own.write(CUSTOM.replace("return [2.0, 1.0]", ending))
    own.run().assert_outcomes(failed=1)
    assert message in own.claims["t.own[own]"]["error"]
    assert set(re.findall(r"\w+\.py", own.claims["t.own[own]"]["error"])) <= {"test_study.py"}
    assert not own.checkpoints


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "    model = nn",
            "    torch.manual_seed(4)\n    model = nn",
            "123 and 0 of own have the same",
        ),
        ("    return model\n", "    return SHARED\n", "build returns the same 0.weight each time"),
        ("[2.0, 1.0]", "[NUMPY.random()]", "a random generator that all seeds share"),
        ("[2.0, 1.0]", "[len(next(iter(LOADER)))]", "a random generator that all seeds share"),
    ],
)
def test_seeds_that_are_not_independent_are_an_error(own, old, new, message):
    shared = (
        "SHARED = torch.nn.Sequential(torch.nn.Linear(1, 1))\n"
        "NUMPY = __import__('numpy').random.default_rng(0)\n"
        "LOADER = torch.utils.data.DataLoader([1, 2], shuffle=True, generator=torch.Generator())\n"
    )
    own.write(shared + CUSTOM.replace(old, new).replace(" + seed", ""))
    own.run().assert_outcomes(failed=1)
    assert message in own.claims["t.own[own]"]["error"]


def test_global_and_idle_generators_are_no_fault(own):
    extra = "from random import uniform\nIDLE = torch.Generator()\n"
    own.write(extra + CUSTOM.replace("[2.0, 1.0]", "[uniform(1, 2) + bool(IDLE)]"))
    assert measured(own) == (3, True)


@pytest.mark.parametrize(
    ("helper", "call"),
    [
        ("def adjust(x):\n    return x + 0", "getattr(helpers, 'adjust')"),
        (
            "class Add:\n    __slots__ = ('n',)\n    def __call__(self, x):\n"
            "        return x + self.n\nadjust = Add()\nadjust.n = + 0",
            "helpers.adjust",
        ),
        (
            "import functools\n@functools.singledispatch\ndef adjust(x): ...\n"
            "@adjust.register\ndef _(x: float):\n    return x + 0",
            "helpers.adjust",
        ),
    ],
)
def test_code_that_is_reached_indirectly_is_in_the_key(own, helper, call):
    own.write(CUSTOM.replace("helpers.adjust", call))
    (own.path / "helpers.py").write_text(helper)
    assert [measured(own), measured(own)] == [(3, True), (3, False)]
    (own.path / "helpers.py").write_text(helper.replace("+ 0", "+ 10"))
    assert measured(own) == (13, True)


def test_a_transformer_lens_model_with_an_mlp_can_be_the_module(zoo):
    from transformer_lens import TransformerBridge, TransformerBridgeConfig

    tokens = torch.tensor([[0, 1, 2]])

    def build():
        sizes = {"d_model": 8, "d_head": 4, "n_layers": 1, "n_ctx": 3, "d_vocab": 4, "d_mlp": 8}
        return TransformerBridge.boot_native(TransformerBridgeConfig(**sizes, device="cpu"))

    def train(model):
        model(tokens).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    recipe = CustomRecipe("lens", build, train)
    by_hand = recipe.untrained(0)
    train(by_hand)
    assert torch.equal(load_model(recipe, 0, zoo_dir=zoo.folder)(tokens), by_hand(tokens))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Namespace(lr=x),
        lambda x: torch.nn.HuberLoss(delta=x),
        lambda x: torch.nn.Sequential(torch.nn.Dropout(x)),
        lambda x: torch.utils.data.TensorDataset(torch.full((3,), x)),
        lambda x: torch.relu if x < 0.2 else torch.tanh,
        lambda x: torch.float16 if x < 0.2 else torch.float64,
    ],
)
def test_a_library_object_that_training_reads_is_in_the_key(make):
    def key(value):
        def train(model):
            return value

        return CustomRecipe("own", torch.nn.Identity, train).open().facts.key

    assert key(make(0.1)) == key(make(0.1)) != key(make(0.4))


def test_a_setting_that_nothing_reads_is_refused():
    with pytest.raises(InputError, match="'lr' must be a parameter"):
        CustomRecipe("own", lambda: None, lambda model: None, settings={"lr": 1})


class WithExtraState(torch.nn.Linear):
    count = 0

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def with_buffer(buffer):
    module = torch.nn.Linear(3, 2)
    module.register_buffer("odd", buffer)
    return module


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "build",
    [
        lambda: WithExtraState(3, 2),
        lambda: torch.nn.LazyLinear(2),
        lambda: torch.nn.utils.weight_norm(torch.nn.Linear(3, 2)),
        lambda: torch.nn.utils.spectral_norm(torch.nn.Linear(3, 2)),
        lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2)),
        lambda: with_buffer(torch.randn(2, dtype=torch.complex128)),
        lambda: with_buffer(torch.arange(4.0)[::4]),
        lambda: with_buffer(torch.eye(2).to_sparse()),
    ],
)
def test_any_module_comes_back_as_it_was_trained(zoo, build):
    inputs, trained = torch.ones(1, 3), []

    def train(model):
        model(inputs).sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.5).step()
        model.count = 7 if isinstance(model, WithExtraState) else None
        trained.append(model)

    loaded = load_model(CustomRecipe("any", build, train), zoo_dir=zoo.folder)
    expected = trained[0].eval()(inputs)
    # Read before any pass, which would work the normalised weight out again.
    torch.testing.assert_close(loaded.weight, trained[0].weight, rtol=0, atol=0)
    torch.testing.assert_close(loaded.state_dict(), trained[0].state_dict(), rtol=0, atol=0)
    assert torch.equal(loaded(inputs), expected)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit(3)", "SystemExit: 3"),
        ("model.append(nn.Linear(1, 1))", "does not fit what build makes"),
        ("model.append(nn.Tanh())", "train changed model.3,"),
        (
            "model._register_state_dict_hook(lambda m, s, *_: s.update(f=print))",
            "f holds a builtin",
        ),
    ],
)
def test_one_recipes_fault_stays_its_own(own, ending, message):
    other = '@claim("t.other", on=TINY, expect=above(0))\ndef test_other(model):\n    return 1\n'
    own.write("import sys\n" + CUSTOM.replace("return [2.0, 1.0]", ending) + other)
    own.run().assert_outcomes(failed=1, passed=1)
    assert message in own.claims["t.own[own]"]["error"]
