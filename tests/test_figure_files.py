"""`--claims-figures`: each plot as a file for a paper."""

import pytest
from pypdf import PdfReader

STUDY = r"""
@figure(caption="c", alt="a")
def own(canvas, evidence):
    canvas.subplots().set_xlabel("my axis")

@claim("t.a", on=TINY, expect={"n": above(0), "kind": one_of("a")}, figures=[own], history=2,
       meanings={"n": r"costs $\nonsense$"})
@pytest.mark.parametrize("place", ["../up", "..:up"])
def test_a(model, seed, place):
    return {"n": seed + 1, "kind": "a"}
"""


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_each_plot_is_a_vector_file_with_its_text(project, workers):
    project.write(STUDY)
    project.run("--claims-figures=pdf", workers).assert_outcomes(passed=2)
    files = sorted((project.report.parent / "figures").iterdir())
    assert [file.name.split(".")[-2][:-9] for file in files] == sorted(
        ["history", "own", "seeds"] * 2
    )
    pages = [PdfReader(file).pages[0] for file in files]
    assert not any(page.images for page in pages)
    assert "my axis" in pages[2].extract_text()
    assert r"costs $\nonsense$" in pages[4].extract_text()


def test_a_plain_id_gives_a_plain_name(project):
    project.write('@claim("t.a", on=TINY, expect=above(0))\ndef test_a(model): return 1')
    project.run("--claims-figures=svg")
    assert [file.name for file in project.report.parent.glob("figures/*")] == ["t.a@tiny.seeds.svg"]


LABELLED = """
def train(model, snapshot):
    for step in (1, 2):
        model.bias.data += torch.randn(1)
        snapshot(step)

R = CustomRecipe("r", lambda: torch.nn.Linear(1, 1), train, seeds=8)

@claim("kind", on=R, expect=one_of("正", "_other"), history=[1, 2])
def test_kind(model):
    return "正" if model.bias > 0 else "_other"
"""


@pytest.mark.parametrize("ending", ["svg", "pdf"])
def test_equal_runs_write_equal_files_and_leave_no_stale_one(project, ending):
    def files():
        project.run_apart(f"--claims-figures={ending}")
        return {path.name: path.read_bytes() for path in project.path.glob("reports/figures/*")}

    project.write(LABELLED)
    first = files()
    assert (len(first), files()) == (2, first)
    for label in ("正", "_other") if ending == "svg" else ():
        assert f">{label}</text>".encode() in first["kind@r.history.svg"]
    (project.path / f"reports/figures/logo@2x.{ending}").write_bytes(b"mine")
    project.write(LABELLED.replace('return "正"', "return 1 / 0"))
    assert files() == {f"logo@2x.{ending}": b"mine"}
