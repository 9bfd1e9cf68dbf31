"""`@claim(control=…)`: a claim's own null."""

import pytest

from circuitclaims import at_least, claim, evaluate
from circuitclaims.common.errors import InputError
from circuitclaims.judge.records.results import Results

STUDY = '''
def even(model, seed):
    return seed % 2 == 0

def shifted(model, seed, shift, scale):
    """The <b>other</b> head."""
    assert model.loss_curve, "a control is measured on the trained model"
    return scale * seed + shift

@pytest.fixture
def scale():
    return 0.125

@pytest.mark.parametrize("shift", [0, 0.75])
@claim("t.own", on=TINY, expect=at_least(1), given=even, control=shifted, headline="Own")
def test_own(model, shift, scale):
    return 2.0
'''


def test_the_report_names_plots_and_weighs_a_claims_own_control(project):
    project.write(STUDY)
    project.run().assert_outcomes(passed=2)
    strong, weak = Results.read(project.results_file).claims
    assert [(s.label, s.values["value"]) for s in weak.control] == [("0", 0.75), ("2", 1.0)]
    assert (strong.weak_evidence, weak.weak_evidence) == (False, True)
    page = project.report.read_text(encoding="utf-8")
    assert "<b>Control (×):</b> The &lt;b&gt;other&lt;/b&gt; head." in page
    assert "Under the control, 0 of 2 pass." in page
    assert "The control passes this test too (1 of 2), so passing it shows little." in page
    assert "The control has 0.875" in page
    assert "Before training" not in page


def test_a_control_that_raises_fails_the_test_and_leaves_the_verdict(project):
    project.write(STUDY.replace("scale * seed + shift", "1 / seed"))
    run = project.run("--claims-record")
    run.assert_outcomes(failed=2)
    run.stdout.fnmatch_lines(["*the control raised ZeroDivisionError*(seed 0)*"])
    assert {claim["verdict"] for claim in project.claims.values()} == {"replicated"}
    assert "The control could not be measured" in project.report.read_text(encoding="utf-8")
    assert not project.baseline.exists()


def test_a_control_that_gives_nan_is_no_control(tiny):
    def nothing(model):
        """Nothing."""
        return float("nan")

    declared = claim("t.nan", on=tiny, expect=at_least(0), control=nothing)(lambda model: 1)
    (result,) = evaluate(declared).claims
    assert (len(result.control), result.control_measured) == (5, 0)


def takes_more(model, head):
    """Another head."""


@pytest.mark.parametrize(
    ("control", "cause"),
    [
        ("untrained", "a function with a parameter named model"),
        (lambda model: 0, "needs a docstring"),
        (takes_more, "takes head, and the claim does not"),
    ],
)
def test_a_control_that_cannot_run_is_refused_where_it_is_declared(tiny, control, cause):
    with pytest.raises(InputError, match=cause):
        claim("t.bad", on=tiny, expect=at_least(0), control=control)(lambda model: 1)
