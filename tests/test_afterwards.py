"""Settings that were found afterwards stand beside the stated ones, and are in no count."""

import pytest
from browsing import ATTACK, visit
from built import CASES

STUDY = f"""
FOUND = TINY.variant("found", norm="ln", afterwards={ATTACK!r}, note="Our guess.")
PUBLISHED = dict(explained=about(1, within=0), lost=about(0, within=0), kept=about(7, within=0))

@claim("t.figures", on=[TINY, FOUND], expect=dict(explained=above(0)), published=PUBLISHED,
       headline="A headline", source=Source("A paper"))
def test_figures(model):
    has_norm = "ln_final.w" in model.weights
    return dict(explained=has_norm, lost=has_norm, kept=7)
"""


def test_the_first_screen_sets_them_side_by_side_and_counts_only_the_stated(project, browser):
    project.write(STUDY)
    run = project.run("-v")
    run.stdout.fnmatch_lines(
        [
            "  t.figures[[]found] *replicated*",
            "    *post hoc*",
            "1 claim: 1 not-replicated. 1 claim on post hoc settings: 1 replicated.",
        ]
    )
    assert project.claims["t.figures[found]"]["afterwards"] == {"label": ATTACK, "stated": ["tiny"]}
    page = visit(browser, project.report, javascript=False)
    assert "We measured 1 claim again" in page.locator(".lede").inner_text()
    assert page.locator(".study li").all_inner_texts() == [
        "1 not replicated",
        "Not settled: 1 of 1",
    ]
    assert page.locator(".headline .badge").all_inner_texts() == ["No", "Partly"]
    text = page.locator(".afterwards p").inner_text()
    assert f"{ATTACK}, we match 2 of 3 published figures; as stated, 2." in text
    assert "Over 5 seeds. Our guess." in text
    assert [row.split("\t") for row in page.locator(".afterwards tr").all_inner_texts()[2:]] == [
        ["published", "1", "0"],
        ["as stated", "0.000 ▼", "0.000"],
        [ATTACK, "1.0000", "1.0000 ▲"],
    ]


def test_the_baselines_counts_stand_beside_those_of_a_few_seeds(project, browser):
    project.write(STUDY.replace("kept=7", "kept=7 - (model.seed == 5 and not has_norm)"))
    project.run("--claims-record", "--zoo-seeds=8")
    project.run()
    text = visit(browser, project.report).locator(".afterwards p").inner_text()
    assert "as stated, 2. Over 5 seeds; the baseline's 8 give 2 and 1." in text


def test_many_misses_with_long_ids_fit_the_page(project, browser):
    project.write(
        STUDY.replace(repr(ATTACK), '"with LayerNorm"')
        + """
for n in range(13):
    missing = dict(on=[TINY, FOUND], expect=above(0), published=about(2, within=0))
    globals()[f"test_{n}"] = claim(f"max.size_axis_attention{n}", **missing)(lambda model: 0.9971)
"""
    )
    project.run()
    tables = visit(browser, project.report, width=1280).locator(".afterwards .scroller")
    assert tables.evaluate_all("all => all.map(t => t.scrollWidth - t.clientWidth)") == [0, 0]


@pytest.mark.parametrize("option", ["--zoo-set=norm=none", "-kfound"])
def test_without_an_intact_pair_nothing_is_compared(project, option):
    project.write(STUDY)
    project.run(option)
    page = project.report.read_text(encoding="utf-8")
    assert "we match" not in page
    assert "Another 1 " in page


def test_every_published_max_figure_runs_with_layer_norm_under_the_same_rules():
    stated = {name: case.description for name, case in CASES.items() if "-ln" not in name}
    published = {r.name for r in stated.values() if r.published and r.name[:4] in ("max.", "min.")}
    twins = {f"{name[:-1]}-ln]": r for name, r in stated.items() if r.name in published}
    assert twins.keys() == CASES.keys() - stated.keys()
    for name, result in twins.items():
        twin = CASES[name].description
        assert (twin.rule, twin.published) == (result.rule, result.published)
        assert CASES[name].subject.afterwards == ("with LayerNorm", result.models[0])
