"""Plain `pytest` fails when a finding is lost, and prints the command that accepts just that."""

import json
import shlex

import pytest

from circuitclaims.common import pytest_internals
from circuitclaims.common.errors import InputError
from circuitclaims.plugin import selections

STUDY = """
LOST = {lost}

@claim("acc", on=TINY.variant("m", baseline_seeds={recorded}), expect=at_least(0.5), {rule})
def test_acc(model, seed):
    return float(not LOST(seed))
"""


def write(project, lost="False", recorded=32, rule=""):
    project.write(STUDY.format(lost=f"lambda seed: {lost}", recorded=recorded, rule=rule))


def record(project, *options, **study):
    write(project, **study)
    assert project.run("--claims-record", *options).ret == 0


def entries(project):
    return json.loads(project.baseline.read_bytes())["claims"]


def run_printed_command(project, run):
    *_, line = (line for line in run.outlines if line.lower().lstrip().startswith("to accept"))
    assert project.run(*shlex.split(line.partition(" pytest ")[2])).ret == 0
    return line


@pytest.mark.parametrize("lost", ["seed % 5 in (0, 1, 2)", "seed % 5 in (1, 4)"])
def test_a_run_adds_seeds_until_it_can_tell(project, lost):
    """The second leaves four of the first five, and so the verdict, as they were."""
    record(project)
    write(project, lost)
    assert project.run().ret == 1
    claim = project.claims["acc[m]"]
    assert (claim["regressed"], len(claim["seeds"]) > 5) == (True, True)


def test_a_passing_run_adds_none(project):
    record(project, lost="seed == 1")
    assert project.run().ret == 0
    claim = project.claims["acc[m]"]
    assert (claim["held"], len(claim["seeds"]), claim["looks"]) == (4, 5, 1)


def test_bad_luck_in_the_first_seeds_is_no_regression(project):
    record(project, lost="seed in (0, 1)")
    assert project.run().ret == 0
    assert project.claims["acc[m]"]["verdict"] == "replicated"


def test_pinned_seeds_stay_as_they_are_and_the_run_says_so(project):
    record(project)
    write(project, "seed % 5 in (0, 1)")
    run = project.run("--zoo-seeds=5")
    assert len(project.claims["acc[m]"]["seeds"]) == 5
    assert "The seeds were pinned, so the run added none" in run.stdout.str()
    assert "The seeds were pinned" in project.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("recorded", "lost", "options", "most_seeds"),
    [
        (5, "True", [], 5),
        (1, "True", [], 5),
        (5, "True", ["--zoo-seeds=2"], 2),
        (5, "seed % 5 in (0, 1, 2)", [], 20),
    ],
)
def test_a_small_baseline_still_shows_a_loss(project, recorded, lost, options, most_seeds):
    record(project, recorded=recorded)
    write(project, lost, recorded)
    assert project.run(*options).ret == 1
    claim = project.claims["acc[m]"]
    assert (claim["regressed"], len(claim["seeds"])) == (True, most_seeds)


def test_with_unchanged_code_only_the_tests_can_fail_a_run(project):
    record(project, lost="seed >= 1000", recorded=2)
    assert project.run("--zoo-seeds=1000:1005").ret == 0
    assert project.claims["acc[m]"]["held"] == 0


def test_changed_data_counts_as_changed_training(project):
    project.write("""
        def train(model):
            model.weight.data[0, 0] = float(open("data.txt").read())

        M = CustomRecipe("m", lambda: torch.nn.Linear(2, 1), train, seeds=2, baseline_seeds=2)

        @claim("acc", on=M, expect=at_least(0.5))
        def test_acc(model):
            return model.weight[0, 0]
    """)
    (project.path / "data.txt").write_text("1")
    project.run("--claims-record")
    (project.path / "data.txt").write_text("0")
    assert project.run().ret == 1
    assert project.claims["acc[m]"]["differences"] == [
        "m: a file or variable that training reads changed"
    ]


def test_a_rare_finding_that_vanishes_fails(project):
    record(project, lost="seed % 10 != 7", rule="exists=True")
    project.run().assert_outcomes(passed=1)
    write(project, "True", rule="exists=True")
    project.run().assert_outcomes(failed=1)


def test_a_new_counterexample_fails_only_after_a_change(project):
    record(project, lost="seed == 1000", rule="always=True")
    project.run("--zoo-seeds=1000:1005").assert_outcomes(xfailed=1)
    write(project, "seed == 1", rule="always=True")
    project.run().assert_outcomes(failed=1)


def test_the_baselines_counterexample_stands(project, command):
    record(project, lost="seed == 20", rule="always=True")
    project.run().assert_outcomes(xfailed=1)
    claim = project.claims["acc[m]"]
    assert (claim["verdict"], claim["held"], claim["usable"]) == ("not-replicated", 5, 5)
    assert "the baseline has a counterexample" in project.report.read_text("utf-8")
    assert (
        "verdict}{not replicated}" in command("report", project.results_file, "--format=latex")[1]
    )

    write(project, "20 == seed", rule="always=True")
    project.run().assert_outcomes(xfailed=1)
    write(project, "False", rule="always=True")
    project.run().assert_outcomes(passed=1)
    assert len(project.claims["acc[m]"]["seeds"]) >= 32


def test_a_recording_holds_only_what_its_own_seeds_gave(project):
    record(project, lost="seed == 20", rule="always=True")
    project.run("--claims-record", "--zoo-seeds=5")
    assert (entries(project)["acc[m]"]["verdict"], entries(project)["acc[m]"]["held"]) == (
        "replicated",
        5,
    )


ASKING = """
from circuitclaims.measure import Head

def solved(model, seed):
    return True

@pytest.mark.parametrize("head", [Head(0, 0)])
@claim("acc", on=TINY, expect=at_least(0.9), given=solved)
def test_acc(model, head):
    return 1.0
"""


@pytest.mark.parametrize(
    "edit",
    [
        ("0.9", "0.1"),
        ("return True", "return seed == 123"),
        ("Head(0, 0)", "Head(5, 5)"),
        ("0.9), given=solved)", "0.1), given=solved)\n@pytest.mark.xfail"),
    ],
)
def test_another_question_fails_until_it_is_recorded(project, edit):
    project.write(ASKING)
    project.prepare(lambda: project.run("--claims-record", "--zoo-seeds=40").assert_outcomes(1))
    project.write(ASKING.replace(*edit))
    run = project.run()
    assert (run.ret, "has a stale baseline entry" in run.stdout.str()) == (1, True)
    run_printed_command(project, run)
    assert entries(project)["acc[tiny-head0]"]["seeds"] == 40
    assert project.run().ret == 0


@pytest.mark.parametrize(("values", "status"), [("[Head(0, 0)]", 1), ("[3]", 0), ("['a-b']", 0)])
def test_an_entry_without_digests_gates_only_where_its_id_shows_the_value(project, values, status):
    project.write(ASKING.replace("[Head(0, 0)]", values))
    project.run("--claims-record", "--zoo-seeds=5")
    stored = json.loads(project.baseline.read_bytes())
    for entry in stored["claims"].values():
        del entry["parameters"], entry["parameter_digest"]
    project.baseline.write_text(json.dumps(stored))
    assert project.run().ret == status


CLAIM = '@claim("{}", on=TINY, expect=at_least(0.5))\ndef test_it(model):\n    return 1.0\n'
SKIP = "pytest.importorskip('no_such_module')\n"


@pytest.fixture
def two_files(project):
    project.write(CLAIM.format("first"), "test_a.py")
    project.write(CLAIM.replace('"{}"', '"sec" + "ond"'), "test_b.py")
    (project.path / "test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")
    project.prepare(lambda: project.run("--claims-record", "--zoo-seeds=5").assert_outcomes(3))
    return project


LOSSES = {
    "file skipped": lambda p: p.write(SKIP + CLAIM.format("second"), "test_b.py"),
    "marked": lambda p: p.write("@pytest.mark.skip\n" + CLAIM.format("second"), "test_b.py"),
    "commented out": lambda p: p.write("# " + CLAIM.format("second").split("\n")[0], "test_b.py"),
    "hidden in a class": lambda p: p.write(
        "class Hidden:\n    " + CLAIM.format("second").replace("\n", "\n    "), "test_b.py"
    ),
    "renamed": lambda p: p.write(CLAIM.format("third"), "test_b.py"),
    "file renamed": lambda p: (p.path / "test_b.py").rename(p.path / "b_claims.py"),
    "file deleted": lambda p: (p.path / "test_b.py").unlink(),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_missing_claim_fails_unless_the_user_left_it_out(two_files, lose):
    lose(two_files)
    for options in (["test_a.py"], ["test_a.py::test_it"], ["-k", "first"], ["-m", "not claim"]):
        assert two_files.run(*options).ret == 0, options
    for options in (["-m", "not slow"], ["-k", "not first"], []):
        run = two_files.run(*options)
        assert run.ret == 1, options
        assert two_files.results["run"]["missing"] == ["second[tiny]"]
    assert "No regression found" not in run.stdout.str()
    run_printed_command(two_files, run)
    assert list(entries(two_files)) == ["first[tiny]"]
    assert two_files.run().ret == 0


@pytest.mark.parametrize("options", [["--ignore=test_b.py"], ["--deselect=test_b.py"], ["--lf"]])
def test_other_ways_to_leave_a_claim_out(two_files, options):
    assert two_files.run(*options).ret == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_a_study_that_is_missing_whole_fails_beside_other_tests(two_files, workers):
    for name in ("test_a.py", "test_b.py"):
        two_files.write(SKIP + CLAIM.format(name), name)
    run = two_files.run_apart(f"-n{workers}")
    assert (run.ret, "first[tiny], second[tiny]" in run.stdout.str()) == (1, True)
    assert two_files.run_apart(f"-n{workers}", "--claims-retire=first[tiny]").ret == 0
    assert list(entries(two_files)) == ["second[tiny]"]


def test_another_tools_baseline_is_left_alone(project):
    (project.path / "test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")
    project.baseline.write_text('{"format": 7, "claims": []}')
    assert (project.run().ret, project.report.exists()) == (0, False)


def test_the_command_records_the_listed_claims_alone_as_the_run_had_them(project):
    project.pytester.makeconftest("""
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--split", default="train")

        @pytest.fixture
        def split(request):
            return request.config.getoption("--split")
    """)
    study = """
        @claim("acc", on=TINY, expect=at_least(0.5))
        def test_acc(model, split):
            return {} if split == "test" else 1.0

        @claim("val_acc", on=TINY, expect=at_least(0.5))
        def test_val(model, seed):
            return float(seed < {})
    """
    project.write(study.format(1.0, 1000))
    project.run("--split=test", "--zoo-seeds=48", "--claims-record")
    before = entries(project)
    project.write(study.format(0.0, "10 or seed == 123"))
    run_printed_command(project, project.run("--split=test", "--zoo-seeds=5"))
    after = entries(project)
    assert after["val_acc[tiny]"] == before["val_acc[tiny]"]
    assert (after["acc[tiny]"]["held"], after["acc[tiny]"]["seeds"]) == (0, 48)


def test_many_failures_stay_short(project):
    study = """
        M = TINY.variant("m", seeds=1, baseline_seeds=1)

        @pytest.mark.parametrize("n", range(90))
        @claim("acc", on=M, expect=at_least(0.5))
        def test_acc(model, n):
            return float({})
    """
    project.write(study.format("True"))
    project.run("--claims-record")
    project.write(study.format("n % 3 == 0"))
    run = project.run("-q")
    assert len(run.outlines) < 100
    assert len(run_printed_command(project, run)) < 100
    held = {claim_id for claim_id, entry in entries(project).items() if entry["held"]}
    assert held == {f"acc[m-{n}]" for n in range(0, 90, 3)}
    assert len({entry["code"] for entry in entries(project).values()}) == 2


def test_a_code_names_exactly_its_checks_and_no_others():
    among = [f"acc[m-{n}]" for n in range(2000)]
    chosen = {claim_id for n, claim_id in enumerate(among) if n * n % 7 < 3}
    (code,) = selections.written(chosen, among)
    assert len(code) < 500
    assert selections.read("--option", [code], among[::-1], "") == chosen
    for other_code, others in ((code, ["a[m]", *among]), (code[:-9], among)):
        with pytest.raises(InputError, match="does not fit these claims"):
            selections.read("--option", [other_code], others, "")
    with pytest.raises(InputError, match="names acc, which is not among the checks"):
        selections.read("--option", ["acc"], among, "the checks")


def test_a_pytest_that_hides_its_parser_still_gives_the_runs_options(project, monkeypatch):
    project.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--my-split')")
    read = pytest_internals.options_of_parser
    monkeypatch.setattr(pytest_internals, "options_of_parser", lambda _: read(object()))
    write(project)
    assert project.run("--my-split=test").ret == 0
    assert "--my-split=test" in project.results["run"]["command"]


def test_a_file_is_run_alone_beside_an_earlier_releases_baseline(two_files):
    stored = json.loads(two_files.baseline.read_bytes())
    for entry in stored["claims"].values():
        del entry["file"]
    two_files.baseline.write_text(json.dumps(stored))
    assert two_files.run("test_a.py").ret == 0
    two_files.write(CLAIM.format("second") + "NOTE = 'first'\n", "test_b.py")
    two_files.write(CLAIM.format("renamed"), "test_a.py")
    two_files.run("test_a.py")
    assert two_files.results["run"]["missing"] == ["first[tiny]"]
