"""The docs' code runs, and their list of the public API is the real one."""

import ast
import re
import runpy
import shlex
import sys

import clocks

import circuitclaims
import circuitclaims.measure
from conftest import REPOSITORY

DOCS = REPOSITORY / "docs"
README, TUTORIAL = REPOSITORY / "README.md", DOCS / "tutorial.md"


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"))


def shape(text):
    """Numbers differ from one processor to another, and so does the spacing around them."""
    return re.sub(r"-?\d[\d.]*(e[-+]?\d+)?", "#", " ".join(text.split()))


def follow(page, project, command):
    """Saves its files, runs its `sh` blocks, and finds each line of output that it shows.

    A file's first line names it. `py` blocks are excerpts, and `console` blocks are not run here.
    """
    ran = None
    for (kind, text), (_, following) in zip(
        blocks(page), [*blocks(page)[1:], ("", "")], strict=True
    ):
        if kind in ("python", "ini", "diff", "markdown"):
            file = project.path / re.match(r"# ([\w./]+)", text)[1]
            file.parent.mkdir(exist_ok=True)
            earlier = file.read_text(encoding="utf-8") if file.exists() else ""
            if kind == "diff":
                old, new = (line[1:] for line in text.splitlines()[1:])
                assert old in earlier
            edited = (
                earlier.replace(old, new) if kind == "diff" else f"{earlier}\n\n{text}".lstrip()
            )
            file.write_text(edited, encoding="utf-8")
        for program, *words in map(shlex.split, text.splitlines() if kind == "sh" else []):
            if program == "pytest":
                run = project.run(*words)
                status, ran = run.ret, run.stdout.str()
            else:
                status, ran = command(*words)
                # A shell would start a new process, and so see later edits to the study.
                sys.modules.pop("claims.test_first", None)
            assert status == int(following.endswith(" failed\n")), ran
        for line in text.splitlines() if kind == "text" and ran else []:
            assert line == "…" or shape(line) in shape(ran), ran
    assert ran


def test_the_readmes_example_runs_as_printed(project, command):
    follow(README, project, command)


def test_the_tutorial_runs_as_printed_and_the_how_to_commands_after_it(project, command):
    # A user's folders may be named like ours.
    for name in ("harness", "claims"):
        project.pytester.mkpydir(name)
    follow(TUTORIAL, project, command)
    for page in sorted((DOCS / "how-to").iterdir()):
        if "sh" in dict(blocks(page)):
            follow(page, project, command)
    assert "count -->5 of 5<!--" in (project.path / "README.md").read_text(encoding="utf-8")


def test_the_how_to_for_existing_runs_gives_a_report_with_curves(project):
    clocks.save_runs(project.path / "runs")
    (project.path / "my_project.py").write_text(
        "import torch\n"
        "def Net(): return torch.nn.Linear(4, 1)\n"
        "def accuracy_on(model, split, seed): return model.bias / {'train': 10, 'test': 50}[split]"
    )
    (_, study), (_, typed) = blocks(DOCS / "how-to" / "check-runs-that-you-already-have.md")
    (project.path / "test_runs.py").write_text(study)
    project.run(*typed.split()[1:]).assert_outcomes(passed=2)
    assert set(clocks.values(project.claims["mine.late[mine]"]).values()) == {5}
    assert project.report.read_text(encoding="utf-8").count("<polyline") == 2 * 4 + 2


def test_the_tutorial_installs_as_the_readme_does():
    """`.ci/run` runs that command."""
    (install,) = (text for kind, text in blocks(TUTORIAL) if kind == "console")
    assert ("console", install) in blocks(README)


def test_troubleshooting_quotes_real_messages():
    files = (
        file for name in ("harness", "model_zoo") for file in (REPOSITORY / name).rglob("*.py")
    )
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quoted = re.findall(r"(?m)^\| `(.*?)`", (DOCS / "troubleshooting.md").read_text("utf-8"))
    assert quoted
    assert [message for message in quoted if message not in strings] == []


def test_the_reference_names_the_whole_public_api():
    reference = (DOCS / "reference" / "api.md").read_text(encoding="utf-8")
    for module in (circuitclaims, circuitclaims.measure):
        for name in module.__all__:
            assert getattr(module, name)
            assert re.search(rf"`@?{name}\b", reference), name


def test_the_generated_tables_are_current():
    script = runpy.run_path(str(REPOSITORY / "scripts" / "tables.py"))
    tables = script["tables"]()
    texts = [page.read_text(encoding="utf-8") for page in script["PAGES"]]
    assert [name for name in tables if f"<!-- {name} -->" not in "".join(texts)] == []
    for text in texts:
        assert script["rewritten"](text, tables) == text, "run scripts/tables.py"


def test_every_link_between_the_pages_leads_somewhere():
    for page in [
        *REPOSITORY.glob("*.md"),
        *DOCS.rglob("*.md"),
        *REPOSITORY.glob("examples/**/*.md"),
    ]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                slugs = [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page.name, path, anchor)
