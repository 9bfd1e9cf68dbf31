"""The docs' code runs, and their list of the public API is the real one."""

import re
import runpy

import circuitclaims
import circuitclaims.measure
from conftest import REPOSITORY

DOCS = REPOSITORY / "docs"


def test_the_walk_through_runs_beside_folders_named_like_ours(project):
    text = (DOCS / "your-own-study.md").read_text(encoding="utf-8")
    for name in ("harness", "claims"):
        project.pytester.mkpydir(name)
    source = "\n\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL))
    (project.path / "claims" / "test_first.py").write_text(source, encoding="utf-8")
    project.run("claims").assert_outcomes(passed=4)
    assert project.claims["first.attends[first]"]["figures"][0]["png"]


def test_the_reference_names_the_whole_public_api():
    reference = (DOCS / "api.md").read_text(encoding="utf-8")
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
    for page in [REPOSITORY / "README.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                slugs = [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page.name, path, anchor)


def test_every_option_is_documented(pytester):
    usage = pytester.runpytest_inprocess("--help").stdout.str()
    options = set(re.findall(r"--(?:zoo|claims)-[a-z-]+", usage))
    reference = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert options == set(re.findall(r"--(?:zoo|claims)-[a-z-]+", reference))
