"""Whole runs, as a user makes them."""

import random
import subprocess
import sys

import pytest

from conftest import REAL_PYTHON

STUDY = '''
@claim("t.holds", on=[TINY, OTHER], expect=at_most(1), published=about(5, within=1))
def test_holds(model):
    """Some of the weights are positive."""
    return (model.weights["embed.W_E"] > 0).float().mean()

@claim("t.sometimes", on=TINY, expect={"odd": at_least(1)})
def test_sometimes(model, seed):
    return {"odd": seed % 2, "nothing": float("nan")}
'''


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_trains_once_judges_and_reports(project, workers, monkeypatch):
    if workers:  # Just as a user starts it.
        monkeypatch.setattr(sys, "executable", REAL_PYTHON)
        for name in ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS", "PYTEST_ADDOPTS"):
            monkeypatch.delenv(name)
    project.write(STUDY)
    run = project.run_apart("-n", str(workers), "--junitxml=junit.xml")

    run.assert_outcomes(passed=2, failed=1)
    run.stdout.re_match_lines([r" +t\.sometimes\[tiny\] +seed-dependent +3/5 +0\.600$"])
    assert "has no baseline entry" in run.stdout.str()
    assert "10 models ready" in run.stdout.str()
    assert len(project.checkpoints) == 10
    assert (project.results["format"], project.results["complete"]) == (2, True)
    sometimes = project.claims["t.sometimes[tiny]"]
    assert sometimes["seeds"][0] == {
        "label": "123", "usable": True, "held": True, "values": {"odd": 1, "nothing": None},
        "labels": {}, "members": {},
    }  # fmt: skip
    assert (sometimes["held"], sometimes["usable"], sometimes["control"]) == (3, 5, [])
    assert len(project.claims["t.holds[tiny]"]["control"]) == 5
    assert "below the published" in project.report.read_text(encoding="utf-8")
    assert "t.holds[other]" in (project.path / "junit.xml").read_text(encoding="utf-8")
    assert "Training" not in project.run().stdout.str()


def test_only_what_is_selected_is_trained_and_the_run_says_it_is_partial(project):
    project.write(STUDY)
    project.run("-k", "t.holds[other]", "--zoo-seeds=7:9").assert_outcomes(passed=1)
    assert [(p.parent.name[:5], p.stem) for p in project.checkpoints] == [
        ("other", "seed-7"), ("other", "seed-8")
    ]  # fmt: skip
    assert "leaves out 2 claims" in project.results["run"]["partial"]
    assert "covers only part of the study" in project.report.read_text(encoding="utf-8")
    assert project.results["run"]["command"].endswith('-k "t.holds[other]" --zoo-seeds=7:9')


def test_last_failed_and_single_files_are_partial_too(project):
    project.write(STUDY)
    project.run()
    assert project.results["run"]["partial"] is None
    project.run("--lf").assert_outcomes(failed=1)
    assert project.results["run"]["partial"]
    project.write(STUDY.replace('"t.', '"u.'), "test_more.py")
    project.run("test_study.py")
    assert "test_more.py" in project.results["run"]["partial"]


def test_fixtures_classes_markers_and_tuples(project):
    project.write("""
        UNUSED = Recipe("unused", Extremum(2, 8), steps=1)

        @pytest.fixture
        def three():
            return 3

        class TestGroup:
            @claim("t.pair", on=(TINY, OTHER), expect=between(3, 3))
            def test_pair(self, model, three):
                assert model[0].seed == model[1].seed
                return torch.tensor(model[1].task.length * three / 3)

        @claim("t.unprefixed", on=TINY, expect=above(0), given=lambda model: model.seed < 2)
        def unprefixed(model):
            return model.task.length

        @pytest.mark.skip(reason="later")
        @claim("t.skipped", on=UNUSED, expect=above(0))
        def test_skipped(model):
            return 1
    """)
    project.run().assert_outcomes(passed=2, skipped=1)
    assert project.claims["t.pair[tiny+other]"]["verdict"] == "replicated"
    unprefixed = project.claims["t.unprefixed[tiny]"]
    assert (unprefixed["usable"], sum(seed["held"] for seed in unprefixed["control"])) == (2, 5)
    assert project.claims["t.skipped[unused]"]["verdict"] == "not-run"
    assert not list(project.zoo.glob("unused*"))


def test_one_claims_edits_never_reach_another(project):
    project.write("""
        @claim("t.vandal", on=TINY, expect=at_most(0))
        def test_vandal(model):
            for weight in model.weights.values():
                weight.zero_()
            return model.logits(model.held_out()[0]).abs().max()

        @claim("t.witness", on=TINY, expect=above(0))
        def test_witness(model):
            return model.logits(model.held_out()[0]).abs().max()
    """)
    project.run().assert_outcomes(passed=2)


def test_a_claims_random_numbers_depend_on_its_seed_alone(project):
    project.write("""
        import random
        import numpy as np

        @claim("t.random", on=TINY, expect={"torch": at_least(0)})
        def test_random(model):
            return {"torch": torch.rand(1), "numpy": np.random.rand(), "python": random.random()}
    """)

    def drawn(seeds):
        project.run(f"--zoo-seeds={seeds}").assert_outcomes(passed=1)
        return [seed["values"] for seed in project.claims["t.random[tiny]"]["seeds"]]

    first, second = drawn("0:2")
    assert drawn("1:2") == [second]
    assert not set(first.values()) & set(second.values())
    assert first["python"] != random.Random(0).random()


def test_overrides_reach_the_models_and_a_named_recipe_wins(project):
    project.write("""
        @claim("t.width", on=[TINY, OTHER], expect={TINY: between(6, 6), OTHER: between(2, 2)})
        def test_width(model):
            return model.weights["blocks.0.attn.W_Q"].shape[2]
    """)
    run = project.run("--zoo-set=other.d_model=4", "--zoo-set=d_model=12", "--zoo-set=n_heads=2")
    run.assert_outcomes(passed=2)
    assert project.results["models"]["tiny"]["overridden"] == ["d_model", "n_heads"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--zoo-set=stepz=1", "unknown setting 'stepz'"),
        ("--zoo-set=nope.steps=1", "no recipe 'nope'"),
        ("--zoo-set=betas.first=0.5", "a part of the setting 'betas'"),
        ("--zoo-set=steps", "KEY=VALUE"),
        ("--zoo-set=steps=0", "steps: Input should be greater than 0"),
        ("--zoo-set=batch_size=-4", "batch_size: Input should be greater than 0"),
        ("--zoo-set=length=0", "length must be at least 1"),
        ("--zoo-set=lr=nan", "lr: Input should be a finite number"),
        ("--zoo-set=init=xavier", "must be lens, torch or a positive"),
        ("--zoo-set=target=median", "'max' or 'min'"),
        ("--zoo-set=n_heads=3", "does not divide"),
        ("--zoo-seeds=0", "seeds must be a count"),
        ("--zoo-seeds=-2", "seeds must be a count"),
        ("--zoo-seeds=5:5", "seeds must be a count"),
        ("--zoo-dir=test_study.py/zoo", "cannot write models to"),
        ("--claims-out=test_study.py", "cannot write the report to"),
        ("--claims-baseline=typo.json", "there is no baseline"),
        ("--zoo-device=cuda:99", "there is no device 'cuda:99'"),
        ("--zoo-device=abacus", "unknown device"),
        ("--zoo-mirror=ftp://x", "not ftp"),
        ("--zoo-checkpoint=nope=x.pt", "no selected claim is on nope"),
        ("--zoo-checkpoint=tiny=x.pt", "there is no file or folder"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(project, option, cause):
    project.write(STUDY)
    run = project.run(option)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    (line,) = filter(None, run.errlines)
    assert cause in line
    assert not project.checkpoints
    assert not project.report.exists()


def test_bad_input_gets_one_line_under_xdist(project):
    project.write(STUDY)
    run = project.run_apart("-n", "2", "--zoo-set=stepz=1")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert run.stdout.str().count("unknown setting 'stepz'") == 1
    assert "INTERNALERROR" not in run.stdout.str()
    assert not project.checkpoints


def test_divergence_is_an_error_and_is_not_stored(project):
    project.write(STUDY)
    run = project.run("-k", "t.holds", "--zoo-set=tiny.lr=1e15")
    run.assert_outcomes(passed=1, failed=1)
    assert project.claims["t.holds[tiny]"]["verdict"] == "error"
    assert "tiny seed 123 diverged" in project.claims["t.holds[tiny]"]["error"]
    assert not list(project.zoo.glob("tiny*/*.safetensors"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "the claim returned nothing"),
        ("return {'b': 1}", "expect names 'a', but the claim returned 'b'"),
        ("return 1", "expect names 'a', but the claim returned a single value"),
        ("return {'a': torch.ones(3)}", "has shape (3,)"),
        ("return {'a': 'high'}", "a is a label (high), and expect asks for > 0"),
        ("return {'a': [1]}", "expected a number, a string, or a set"),
        ("return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_faulty_claim_is_an_error_at_the_users_line(project, body, message):
    project.write(f"""
        @claim("t.faulty", on=TINY, expect={{"a": above(0)}})
        def test_faulty(model):
            {body}
    """)
    run = project.run()
    run.assert_outcomes(failed=1)
    run.stdout.re_match_lines([r"test_study.py:1[13]: "])
    assert "engine.py" not in run.stdout.str()
    assert message in project.claims["t.faulty[tiny]"]["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"a b", on=TINY, expect=above(0)', "a claim id takes"),
        ('"a", on="tiny", expect=above(0)', "on takes a Recipe"),
        ('"a", on=[TINY, TINY], expect=above(0)', "on lists two models of the same name"),
        ('"a", on=TINY, expect=0.9', "expect takes at_least()"),
        ('"a", on=[TINY, OTHER], expect={TINY: above(0)}', "expect says nothing about other"),
    ],
)
def test_a_faulty_declaration_is_named(project, arguments, message):
    project.write(f"@claim({arguments})\ndef test_it(model):\n    return 1\n")
    run = project.run()
    run.assert_outcomes(errors=1)
    assert message in run.stdout.str()


def test_a_claim_cannot_hide_another_under_the_same_function_name(project):
    project.write(STUDY.replace("test_sometimes", "test_holds"))
    run = project.run()
    run.assert_outcomes(errors=1)
    assert "would replace that of t.holds[tiny]" in run.stdout.str()


def test_given_must_answer_yes_or_no(project):
    project.write(STUDY.replace('"t.sometimes",', '"t.sometimes", given=lambda model: 0.02,'))
    project.run()
    assert "given must return True or False" in project.claims["t.sometimes[tiny]"]["error"]


def test_a_duplicate_id_names_both_places(project):
    project.write(STUDY)
    project.write(STUDY, "test_twin.py")
    run = project.run()
    run.stderr.re_match_lines([r".*t\.holds\[tiny\] is used twice.*test_study.py:\d+.*test_twin"])


def test_a_crash_in_a_fixture_is_an_error_even_under_xfail(project):
    project.write("""
        @pytest.fixture
        def broken():
            raise RuntimeError("no data")

        @pytest.mark.xfail
        @claim("t.needy", on=TINY, expect=above(0))
        def test_needy(model, broken):
            return 1
    """)
    assert project.run().ret == pytest.ExitCode.TESTS_FAILED
    assert project.claims["t.needy[tiny]"]["verdict"] == "error"
    assert "no data" in project.claims["t.needy[tiny]"]["error"]


@pytest.mark.parametrize("arguments", [["--collect-only"], ["-k", "plain"], ["--setup-plan"]])
def test_a_run_that_judges_nothing_leaves_the_report_alone(project, arguments):
    project.write(STUDY + "\ndef test_plain():\n    assert True\n")
    project.report.parent.mkdir()
    project.report.write_text("the last report")
    assert project.run(*arguments).ret == 0
    assert [file.read_text() for file in project.report.parent.iterdir()] == ["the last report"]
    assert not project.zoo.exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_the_plugin_is_inert_in_a_project_without_claims(tmp_path, workers, monkeypatch):
    # A variable, since xdist's workers do not inherit -B.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    folder = tmp_path / "plain"
    folder.mkdir()
    (folder / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)\n"
        "    ours = {name[13:] for name in sys.modules if name.startswith('circuitclaims')}\n"
        "    assert ours == {'', '.plugin', '.plugin.conftests', '.plugin.controller',\n"
        "        '.plugin.collected'}\n"
    )
    others_off = [f"-pno:{name}" for name in ("cacheprovider", "hypothesispytest", "jaxtyping")]
    arguments = [sys.executable, "-m", "pytest", f"-n{workers}", *others_off]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["test_plain.py"]
