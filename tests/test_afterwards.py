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
    assert "We tested 1 claim from 1 write-up, on 5 seeds." in page.locator(".lede").inner_text()
    assert page.locator(".study li").all_inner_texts() == ["1 does not replicate"]
    assert page.locator(".headline .badge").all_inner_texts() == ["No"]
    text = page.locator(".afterwards p").inner_text()
    assert f"{ATTACK}, 2 of 3 published values match, against 2 with the original" in text
    assert "So this change may not matter. These counts are over 5 seeds. Our guess." in text
    rows = page.locator(".afterwards tbody tr").all_inner_texts()
    assert [row.split("\t")[1:] for row in rows] == [
        ["1", "0.000 misses", "1.0000 matches"],
        ["0", "0.000 matches", "1.0000 misses"],
    ]


def test_the_baselines_larger_sample_comes_first(project, browser):
    project.write(STUDY.replace("kept=7", "kept=7 - (model.seed == 5 and not has_norm)"))
    project.run("--claims-record", "--zoo-seeds=8")
    project.run()
    text = visit(browser, project.report).locator(".afterwards p").inner_text()
    assert "2 of 3 published values match, against 1 with the original settings." in text
    assert "run of 8 seeds. This run's 5 seeds are less reliable, and give 2 and 2 matches." in text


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
    table = visit(browser, project.report, width=390).locator(".afterwards table")
    assert table.bounding_box()["width"] < 390


@pytest.mark.parametrize("option", ["--zoo-set=norm=none", "-kfound"])
def test_without_an_intact_pair_nothing_is_compared(project, option):
    project.write(STUDY)
    project.run(option)
    page = project.report.read_text(encoding="utf-8")
    assert "with the original settings" not in page
    assert "We also show 1 setting that we chose after seeing the results" in page


def test_every_published_max_figure_runs_with_layer_norm_under_the_same_rules():
    stated = {name: case.declaration for name, case in CASES.items() if "-ln" not in name}
    published = {r.name for r in stated.values() if r.published and r.name[:4] in ("max.", "min.")}
    twins = {f"{name[:-1]}-ln]": r for name, r in stated.items() if r.name in published}
    assert twins.keys() == CASES.keys() - stated.keys()
    for name, result in twins.items():
        twin = CASES[name].declaration
        assert (twin.rule, twin.published) == (result.rule, result.published)
        assert CASES[name].subject.afterwards == ("with LayerNorm", result.models[0])
