"""`circuitclaims sync` rewrites what stands between its markers, and no other byte."""

import html
import re

import pytest
from browsing import ATTACK
from markdown_it import MarkdownIt

from circuitclaims.judge.records.results import Results
from circuitclaims.plugin.recorded import recorded_results
from circuitclaims.report.words.fields import citable_fields

LABEL = f"{ATTACK} *a* `b` [c](d) <!-- end --> &amp; \\"
STUDY = f'''
def is_even(model, seed):
    return seed % 2 == 0

@claim("t.number", on=TINY, source=Source("A paper"), expect=at_least(2), given=is_even,
       published=about(3, within=0.5), meanings="size", headline="It is | large")
def test_number(model, seed):
    """The number is large."""
    return seed + model.task.length - 1

@claim("t.label", on=TINY, expect={{"shape": one_of({LABEL!r}), "parts": includes("a, b")}})
def test_label(model, seed):
    return {{"shape": {LABEL!r} if seed else "two words", "parts": {{"a, b", (1, seed % 2)}}}}

@claim("t.fixture", on=TINY, expect=above(0))
@pytest.mark.parametrize("head", [0], ids=["a b"])
def test_fixture(model, head, tmp_path):
    return 1
'''
COUNT = "<!-- claim t.number[tiny] count -->{}<!-- end -->"


@pytest.fixture
def study(project):
    project.write(STUDY)
    project.prepare(lambda: project.run("--claims-record", "--zoo-seeds=0:6"))
    return project


@pytest.fixture
def sync(study, command):
    """Saves a page and syncs it. Gives the status, what was printed, and the page's bytes."""

    def run(contents, *options):
        page = study.path / "page.md"
        page.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        status, printed = command("sync", "page.md", *options)
        return status, re.sub(r"Warning: a baseline of 6 seeds.*\n", "", printed), page.read_bytes()

    return run


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_only_the_text_between_markers_changes(sync, ending, start):
    def page(count, *table):
        lines = ["```", COUNT.format("?"), "```", f"Größe:  {COUNT.format(count)} \t", ""]
        lines += ["> <!-- headlines t.number -->", *table, "> <!-- end -->", "", "No last newline"]
        return start + ending.join(lines)

    table = [
        "> | Claim | Holds? | Measured | Published |",
        "> | --- | --- | --- | --- |",
        "> | It is &#124; large | In some seeds: 2 of 3 seeds pass (3 more not counted)"
        ". Weak evidence, since a control passes too | size: 3.000 | 3 |",
    ]
    status, printed, written = sync(page("old"))
    assert (status, written.decode()) == (0, page("2 of 3", *table))
    assert printed == "Updated page.md at line 4, 6\n"
    assert sync(written, "--check") == (0, "", written)


def test_check_names_what_is_stale_and_writes_nothing(sync):
    page = f"One {COUNT.format('2 of 3')}\nand {COUNT.format('1 of 3')}".encode()
    assert sync(page, "--check") == (1, "page.md is stale at line 2\n", page)


@pytest.mark.parametrize(
    "code",
    ["`{}`", "`` ` {} ``", "a `b\n c {}`", "~~~\n{}\n~~~", "    {}", "- a\n\n  ```\n  {}\n  ```",
     "````\n```\n{}\n````", "<pre>\n{}\n</pre>", "a <code>{}</code>"],
)  # fmt: skip
def test_markers_in_code_are_left_alone(sync, code):
    page = code.format("<!-- claim unknown count -->?<!-- end -->") + "\n\nA stray ` and " + COUNT
    assert sync(page.format("?"))[::2] == (0, page.format("2 of 3").encode())


@pytest.mark.parametrize("around", ["{}", "A {} b", "| a |\n|---|\n| {} |", "# {}"])
def test_a_label_stays_text(sync, around):
    _, _, written = sync(around.format("<!-- claim t.label[tiny] shape commonest --><!-- end -->"))
    shown = MarkdownIt("commonmark").enable("table").render(written.decode())
    (between,) = re.findall(r"commonest -->(.*?)<!-- end -->", shown)
    assert ("<" in between, html.unescape(between)) == (False, LABEL)
    assert sync(written, "--check")[0] == 0


def test_words_with_spaces_go_in_quotes(sync):
    page = (
        'A <!-- claim "t.fixture[tiny-a b]"\xa0held -->{}<!-- end -->'
        ' <!-- claim t.label[tiny] shape "seeds:two words" -->{}<!-- end -->'
    )
    assert sync(page.format("", ""))[2] == page.format(6, 1).encode()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("<!-- claim t.numbr[tiny] count --><!-- end -->", "did you mean t.number[tiny]?"),
        ("<!-- claim t.number[tiny] median --><!-- end -->", "no field median; it has verdict"),
        ("<!-- claim t.number[tiny] --><!-- end -->", "write <!-- claim ID FIELD -->"),
        ('<!-- claim "t.number[tiny] count --><!-- end -->', "is not closed"),
        ("<!-- claim t.number[tiny] count -->\n\nMy text <!-- end -->", "has no <!-- end -->"),
        ("<!-- claim t.number[tiny] count --> My text " + COUNT, "has no <!-- end -->"),
        ("<!-- headlines -->\nMy text\n<!-- end -->", "has no <!-- end -->"),
        ("See <!-- headlines --><!-- end -->", "a line of its own"),
        ("<!-- headlines u. --><!-- end -->", "no claim's id starts with u."),
    ],
)
def test_a_bad_marker_gives_its_line_and_changes_no_file(study, sync, command, line, message):
    (first := study.path / "first.md").write_text(COUNT)
    page = f"{COUNT}\n\n{line}".encode()
    status, printed, written = sync(page, "first.md")
    assert (status, written, first.read_text()) == (2, page, COUNT)
    assert ("page.md: line 3: " in printed, message in printed) == (True, True)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused(sync, encoding):
    page = f"{'Größe' if encoding == 'cp1252' else 'Size'} {COUNT}".encode(encoding)
    status, printed, written = sync(page)
    assert (status, "not UTF-8" in printed, written) == (2, True, page)


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(study, command):
    (real := study.path / "real.md").write_text(COUNT)
    real.chmod(0o600)
    (link := study.path / "link.md").symlink_to(real)
    assert command("sync", link)[0] == 0
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert real.read_text() == COUNT.format("2 of 3")


def test_a_baseline_gives_the_fields_that_its_run_did(study):
    ran, recorded = (
        {claim.id: set(citable_fields(claim)) for claim in results.claims}
        for results in (Results.read(study.results_file), recorded_results([study.baseline]))
    )
    assert ("parts", "member:a, b", "6") in ran["t.label[tiny]"]
    assert [own - recorded[claim_id] for claim_id, own in ran.items()] == [set()] * 3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("at_least(2)", "at_least(1)"), "record it again"),
        (lambda text: text.replace("seed % 2 == 0", "seed % 2 == 1"), "record it again"),
        (lambda text: text.replace('"head", [0]', '"head", [1]'), "record it again"),
        (lambda text: text.replace("t.fixture", "t.other"), "is not beside its baseline"),
        (lambda text: text + "\nimport missing", "No module named 'missing'"),
    ],
)
def test_a_baseline_that_is_not_its_claims_is_refused(study, sync, edit, message):
    study.write(edit(STUDY))
    status, printed, _ = sync(COUNT, "--from=baseline.json")
    assert (status, message in printed) == (2, True)


@pytest.mark.parametrize("words", [["site", "out"], ["diff", "reports/results.json"]])
def test_a_command_that_needs_results_names_a_baseline_as_one(study, command, words):
    status, printed = command(*words, "baseline.json")
    assert (status, "baseline.json holds a baseline;" in printed) == (2, True)
