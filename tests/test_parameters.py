"""Parametrised claims."""

import shlex

import pytest

from circuitclaims import evaluate
from circuitclaims.common.errors import InputError

HEADS = """
@pytest.mark.parametrize("head", [0, 1, pytest.param(2, marks=pytest.mark.skip("no such head"))])
@claim("t.head", on=[TINY, OTHER], expect=below(1))
def test_head(model, head):
    return head
"""


def test_each_set_of_parameters_is_a_result_with_a_baseline_entry_of_its_own(project):
    project.write(HEADS)
    project.run("--claims-record", "--zoo-seeds=5")
    project.run().assert_outcomes(passed=2, xfailed=2, skipped=2)
    found = {i: (c["verdict"], c["parameters"]) for i, c in project.claims.items() if "tiny" in i}
    assert found == {
        "t.head[tiny-0]": ("replicated", {"head": 0}),
        "t.head[tiny-1]": ("not-replicated", {"head": 1}),
        "t.head[tiny-2]": ("not-run", {"head": 2}),
    }
    assert project.results["run"]["partial"] is None
    assert "tiny</a>, head=1</code>" in project.report.read_text(encoding="utf-8")
    assert {row["head"] for row in evaluate(project.load()).rows()} == {0, 1, 2}

    project.run("-k", "t.head[other-0]").assert_outcomes(passed=1, deselected=5)
    assert (
        "leaves out 1 claim in the files that it ran, wholly or on some"
        in project.results["run"]["partial"]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        '"x", [-1, 0.5, None, True, "a b", "é\\n<MID>", "", b"\\xff"]',
        '"x", [(0, 1), len, int, object(), re.compile("a+"), http.HTTPStatus.OK, np.int64(3)]',
        '"x", [1, 1, "1_0", "a", "a", "a0"]',
        '"x, y", [(1, [2]), pytest.param(3, 4, id="named")]',
        '("x",), [(1,), (2,)], ids=["one", None]',
        'argnames="x", argvalues=range(3), ids=lambda x: "zero" if x == 0 else None',
    ],
)
def test_an_id_ends_as_pytest_ends_a_plain_tests_and_evaluate_agrees(project, arguments):
    parameters = "x, y" if "y" in arguments.split('"')[1] else "x"
    marks = f"@pytest.mark.parametrize('z', ['p', 'q'])\n@pytest.mark.parametrize({arguments})"
    project.write(
        "import http, re, numpy as np\n"
        f"{marks}\ndef test_plain({parameters}, z): pass\n"
        f"@claim('t.é', on=TINY, expect=above(0))\n{marks}\n"
        f"def test_claim(model, {parameters}, z): return 1\n"
    )
    listed = project.run("--collect-only", "-q", "-k", "test_plain").outlines
    expected = [f"t.é[tiny-{line.partition('[')[2]}" for line in listed if "test_plain[" in line]
    project.run("--zoo-seeds=1").assert_outcomes(passed=2 * len(expected))
    assert list(project.claims) == expected
    assert [claim.id for claim in evaluate(project.load(), seeds=1).claims] == expected


def test_fixtures_and_classes_parametrise_too_and_also_under_xdist(project):
    project.write("""
        @pytest.fixture(params=["a", "b"])
        def letter(request):
            return request.param

        @pytest.mark.parametrize("n", [-1])
        class TestGroup:
            @claim("t.both", on=TINY, expect=above(0))
            def test_both(self, model, letter, n):
                return ord(letter) + n
    """)
    project.run_apart("-n", "1").assert_outcomes(passed=2)
    values = {i: claim["seeds"][0]["values"]["value"] for i, claim in project.claims.items()}
    assert values == {"t.both[tiny-a--1]": 96, "t.both[tiny-b--1]": 97}


@pytest.mark.parametrize("value", ["plain", "two words (or three)"])
def test_the_printed_command_accepts_that_result_alone(project, value):
    project.write(f"""
        @pytest.mark.parametrize("text", [{value!r}, "other"])
        @claim("t.text", on=TINY, expect=above(0))
        def test_text(model, text):
            return text == "other"
    """)
    line = next(line for line in project.run().outlines if "to accept" in line)
    words = [word for word in shlex.split(line)[3:] if word not in ("-n", "auto")]
    project.run(*words)
    assert list(project.claims) == [f"t.text[tiny-{value}]"]
    project.run().assert_outcomes(passed=1, xfailed=1)


@pytest.mark.parametrize("name", ["seed", "model"])
def test_what_a_run_supplies_cannot_be_parametrised(project, name):
    project.write(HEADS.replace('"head"', repr(name)).replace("model, head", "model, seed"))
    run = project.run()
    run.assert_outcomes(errors=1)
    assert f"{name} cannot be parametrised" in run.stdout.str()
    with pytest.raises(InputError, match=f"{name} cannot be parametrised"):
        evaluate(project.load())


OPAQUE = """
from circuitclaims.measure import MLP, Head

@pytest.mark.parametrize("part", [{}])
@claim("t.part", on=TINY, expect=above(0))
def test_part(model, part):
    return 1
"""


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Head(0, 0)", "Head(0, 1)"),
        ("torch.zeros(999)", "torch.ones(999)"),
        ("lambda: 1", "lambda: 2"),
    ],
)
def test_an_entry_is_stale_when_its_id_comes_to_mean_other_parameters(project, then, now):
    def is_stale(part):
        project.write(OPAQUE.format(part))
        project.run("--zoo-seeds=1", "--claims-record")
        return next(iter(project.claims.values()))["stale_baseline"]

    assert [is_stale(part) for part in (then, then, now)] == [False, False, True]


def test_parameters_are_shown_by_their_values(project):
    parts = "Head(0, 1), {Head(1, 0), MLP(0)}, dict(at=[1]), torch.tensor([1, 2]), len, object()"
    project.write(OPAQUE.format(parts))
    shown = [row["part"] for row in evaluate(project.load(), seeds=1).rows()]
    assert shown == ["0.1", "{1.0, MLP(layer=0)}", "{at: (1)}", "(1, 2)", "len", "object"]
