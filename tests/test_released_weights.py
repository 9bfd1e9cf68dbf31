"""`Released`: a paper's own weights as a source of models."""

import hashlib
import json
import shutil
import sys
from dataclasses import dataclass
from functools import partial

import huggingface_hub
import numpy as np
import pytest
import torch
from built import scrambled
from safetensors.torch import load_file, save_file, save_model
from serving import serving

from circuitclaims import Released, Task, above, claim, evaluate, load_model
from circuitclaims.common.errors import InputError
from circuitclaims.measure import composition_drop
from circuitclaims.model_zoo.store import transports
from circuitclaims.model_zoo.tasks.extremum import Extremum
from circuitclaims.run import downloading
from conftest import REPOSITORY

TASK = Extremum(3, 7)
# A file that does badly is tried under every setting that is not named, which takes seconds.
RELU = {"task": TASK, "act_fn": "relu"}
SIZES = {"n_layers": 2, "n_heads": 2, "d_model": 6, "d_head": 4, "d_mlp": 10, "n_ctx": 5}
STUDY = """
THEIRS = Released("theirs", {files!r}, build=lambda: torch.nn.Linear(1, 1, bias=False))

@claim("t.weight", on=THEIRS, expect=above(0))
def test_weight(model):
    return model.weight
"""
WEIGHT = "t.weight[theirs]"


def linear():
    return torch.nn.Linear(1, 1, bias=False)


def save_weight(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"weight": torch.full((1, 1), float(value))}, path)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def save_transformer(path, seed=0, **settings):
    model = scrambled(TASK, seed=seed, **SIZES | settings)
    save_file(model.weights, path)
    return model


def test_the_example_gives_the_published_figures(project, reference, monkeypatch):
    monkeypatch.setenv("PIZZA_FOLDER", str(reference / "pizza"))
    shutil.copytree(REPOSITORY / "examples" / "clock_and_pizza", project.path / "study")
    run = project.run("study", "--claims-fail-on=drift")
    run.assert_outcomes(passed=8)
    run.stdout.re_match_lines([r".* 0\.1717 +0\.1717 matches"])
    found = [round(claim["seeds"][0]["values"]["value"], 4) for claim in project.claims.values()]
    assert found == [1, 1, 0.9937, 0.3336, 0.1717, 0.8483, 0.9978, 0.9989]
    assert "Mean <b>0.1717</b>" in project.report.read_text(encoding="utf-8")
    source = (project.path / "study" / "test_clock_and_pizza.py").read_text(encoding="utf-8")
    for model in project.results["models"].values():
        (file,) = model["files"]
        assert f'"{file["label"]}": "{file["sha256"]}"' in source

    swapped = project.pytester.mkdir("swapped")
    files = sorted((reference / "pizza").glob("*.pt"))
    for file, other in zip(files, reversed(files), strict=True):
        shutil.copyfile(file, swapped / other.name)
    monkeypatch.setenv("PIZZA_FOLDER", str(swapped))
    assert project.run("study").ret == 1
    assert project.claims["pizza.distance_irrelevance[pizza]"]["regressed"]


def test_one_file_is_reported_as_released_and_the_gate_sees_it_change(project):
    project.write(STUDY.format(files="m.pt"))
    sha256 = save_weight(project.path / "m.pt", 1)
    run = project.run("--claims-record")
    assert "warning:" not in run.stdout.str()
    model, result = project.results["models"]["theirs"], project.claims[WEIGHT]
    assert model["files"] == [
        {"label": "m.pt", "sha256": sha256, "origin": "released", "backend": None}
    ]
    assert (result["verdict"], result["interval"]) == ("replicated", None)
    page = project.report.read_text(encoding="utf-8")
    assert all(text in page for text in ("1 released file", sha256, "1 of 1 file pass"))
    assert "seed 123" not in page
    assert not project.zoo.exists()

    save_weight(project.path / "m.pt", 2)
    assert project.run("--claims-settle").ret == 0
    assert project.claims[WEIGHT]["change"]["kind"] == "drifted"
    assert project.results["models"]["theirs"]["key"] != model["key"]
    save_weight(project.path / "m.pt", -1)
    run = project.run()
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*no longer holds*", "*theirs: the weight files changed*"])


def test_among_several_files_one_that_stops_holding_is_a_regression(project):
    project.write(STUDY.format(files="runs/*/model.pt"))
    for seed in range(6):
        save_weight(project.path / "runs" / str(seed) / "model.pt", seed + 1)
    project.run("--claims-record")
    project.run("--claims-settle", "--zoo-seeds=2").assert_outcomes(passed=1)
    result = project.claims[WEIGHT]
    assert [seed["label"] for seed in result["seeds"]] == [f"{n}/model.pt" for n in range(6)]
    assert result["interval"] == pytest.approx([0.61, 1], abs=0.001)
    assert (result["settled"], result["change"]["kind"]) == (False, "steady")
    save_weight(project.path / "runs" / "3" / "model.pt", -1)
    project.run().assert_outcomes(failed=1)
    assert project.claims[WEIGHT]["verdict"] == "replicated"
    assert project.claims[WEIGHT]["change"]["reasons"][0] == "fewer hold, and nothing varies"


def test_losing_a_file_that_fails_is_no_improvement(project):
    project.write(STUDY.format(files="runs/*/model.pt"))
    for seed, value in ((1, 1), (2, 2), (10, -1)):
        save_weight(last := project.path / "runs" / str(seed) / "model.pt", value)
    project.run("--claims-record")
    assert [seed["held"] for seed in project.claims[WEIGHT]["seeds"]] == [True, True, False]
    last.unlink()
    project.run().stdout.fnmatch_lines(["*regressed", "*the files were 3, and are 2*"])
    last.symlink_to("unfetched")
    project.run().stderr.fnmatch_lines(["*10/model.pt: it is a broken link*"])
    last.unlink()
    save_weight(last, 3)
    assert "theirs: the weight files changed since the baseline." in project.run().stdout.str()


def test_other_files_in_its_place_are_never_called_released(project):
    project.write(STUDY.format(files="absent.pt").replace("build=", 'note="Model A.", build='))
    save_weight(project.path / "mine.pt", 1)
    project.run("--zoo-checkpoint=theirs=mine.pt").assert_outcomes(passed=1)
    page = project.report.read_text(encoding="utf-8")
    assert "Outside checkpoints stand in for theirs" in page
    assert "Model A." not in page
    assert "released" not in page


def test_a_second_model_in_a_file_is_named_and_a_rounded_copy_is_refused(tmp_path):
    first, second = ({"weight": torch.full((1, 1), value)} for value in (0.1, 0.2))
    torch.save({"ema": second, "model": first}, tmp_path / "a.pt")
    source = Released("theirs", tmp_path, build=linear)
    results = evaluate(claim("t.a", on=source, expect=above(0))(lambda model: model.weight))
    assert results.claims[0].seeds[0].values == {"value": pytest.approx(0.1)}
    assert "Left out of theirs: a.pt: ema (the file's model is judged)." in repr(results)
    for name in ("0.pt", "b.pt"):
        torch.save({"weight": first["weight"].half()}, tmp_path / name)
        with pytest.raises(InputError, match="hold the same model"):
            load_model(source)
        (tmp_path / name).unlink()
    torch.save({"weight": np.ones((1, 1))}, tmp_path / "c.pt")
    with pytest.raises(InputError, match=r"c\.pt: its entry 'weight' is a NumPy value"):
        load_model(source)


def test_every_file_of_a_folder_is_judged_or_named(project):
    project.write(STUDY.format(files="all"))
    judged = ["a.pt", "b.ckpt", "c.bin", "seed1/model.pt", "seed2/model.pt"]
    for value, name in enumerate(judged):
        save_weight(project.path / "all" / name, value + 1)
    folder = project.path / "all"
    torch.save({"loss": [1.0, np.float32(0.5)]}, folder / "seed1" / "history.pt")
    torch.save({"loss": torch.ones(9)}, folder / "seed2" / "history.pt")
    for name in ("<b>notes.txt", "._a.pt", "x.json"):
        (folder / name).write_text("text")
    (folder / "up").symlink_to(folder)
    run = project.run()
    assert [seed["label"] for seed in project.claims[WEIGHT]["seeds"]] == judged
    left_out = project.results["models"]["theirs"]["left_out"]
    others = {"seed1/history.pt", "seed2/history.pt", "<b>notes.txt", "._a.pt", "x.json", "up"}
    assert left_out.keys() == others
    assert left_out["seed2/history.pt"] == "it is not a state dict of this model (it has 'loss')"
    assert "Left out of theirs: ._a.pt (it is hidden)" in run.stdout.str()
    page = project.report.read_text(encoding="utf-8")
    assert all(f"<code>{name}</code>" in page for name in ("x.json", "&lt;b&gt;notes.txt"))

    # To leave a broken model out would flatter the others.
    save_weight(folder / "seed3" / "model.pt", float("nan"))
    run = project.run()
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "cannot load seed3/model.pt: weight holds NaN" in run.stderr.str()


def test_a_skipped_claim_needs_no_files(project):
    skipped = STUDY.format(files="absent").replace("@claim", "@pytest.mark.skip\n@claim")
    project.write(skipped + '@claim("t.a", on=TINY, expect=above(0))\ndef test_a(model): return 1')
    project.run().assert_outcomes(passed=1, skipped=1)


def test_each_file_has_random_numbers_of_its_own_whatever_lies_beside_it(tmp_path):
    def seeds(files):
        @claim("t.seed", on=Released("theirs", files, **RELU), expect={"seed": above(-1)})
        def measure(model):
            return {"seed": torch.rand(()), "weight": model.weights["embed.W_E"][0, 0]}

        results = evaluate(measure)
        assert {row["seed"] for row in results.rows()} <= {f"{n}.safetensors" for n in range(3)}
        return results.claims[0]

    for number in range(3):
        save_transformer(tmp_path / f"{number}.safetensors", number)
    together = seeds(tmp_path)
    assert len({seed.values["seed"] for seed in together.seeds}) == 3
    assert len({control.values["weight"] for control in together.control}) == 3
    assert seeds(tmp_path / "2.safetensors").seeds == together.seeds[2:]


def test_the_report_says_what_was_read_given_and_assumed(project):
    save_transformer(project.path / "m.safetensors", norm="ln")
    project.write("""
        THEIRS = Released("theirs", "m.safetensors", task=Extremum(3, 7), act_fn="gelu")

        @claim("t.ahead", on=THEIRS, expect=at_least(0))
        def test_ahead(model):
            return model.lens().cfg.attention_dir == "bidirectional"
    """)
    said = "theirs is read with attention=causal, positional_embedding_type=standard, which"
    assert said in project.run().stdout.str()
    assert said in project.report.read_text(encoding="utf-8")
    model = project.results["models"]["theirs"]
    assert model["settings"].items() >= (SIZES | {"norm": "ln", "act_fn": "gelu"}).items()
    assert {*SIZES, "norm"} <= set(model["shown"])
    assert "act_fn" in model["stated"]
    assert "attention=causal" not in project.run("--zoo-set=attention=bidirectional").stdout.str()
    assert project.claims["t.ahead[theirs]"]["seeds"][0]["values"] == {"value": 1}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_folded_layer_norm_is_refused_until_it_is_named(tmp_path, reference, dtype):
    expected = json.loads((reference / "standard.json").read_text())
    folded = load_file(reference / "standard-folded.safetensors")
    save_file({n: w.to(dtype) for n, w in folded.items()}, path := tmp_path / "m.safetensors")
    task, act_fn = Extremum(6, expected["config"]["d_vocab"]), expected["config"]["act_fn"]
    for what in (path, Released("theirs", path, task=task)):
        with pytest.raises(InputError, match=r'folding LayerNorm.*pass norm="lnpre"'):
            load_model(what)
    assert load_model(path, norm="none").cfg.normalization_type is None
    bridge = load_model(Released("theirs", path, task=task, norm="lnpre", act_fn=act_fn))
    torch.testing.assert_close(
        bridge(torch.tensor(expected["tokens"])).log_softmax(-1),
        torch.tensor(expected["logits"]).log_softmax(-1),
        atol=1e-4 if dtype == torch.float32 else 0.1,
        rtol=0,
    )


def test_shortformer_positions_reach_queries_and_keys_alone(tmp_path):
    weights = save_transformer(tmp_path / "m.safetensors", norm="ln").weights
    source = Released("theirs", tmp_path, positional_embedding_type="shortformer", **RELU)
    model = load_model(source, lens=False)
    tokens = model.held_out()[0]
    names = [f"blocks.0.{end}" for end in ("hook_resid_pre", "attn.q.hook_in", "attn.v.hook_in")]
    stream, for_queries, for_values = model.activations(tokens, names)
    torch.testing.assert_close(stream, weights["embed.W_E"][tokens])
    positions = weights["pos_embed.W_pos"][:3].expand_as(stream)
    torch.testing.assert_close(for_queries - for_values, positions)
    silent = model.edited({n: 0 * weights[n] for n in ("blocks.0.attn.W_O", "blocks.0.attn.b_O")})
    its_own = {"tokens": tokens, "answers": silent.logits(tokens).argmax(1)}
    assert [composition_drop(silent, path, **its_own) for path in "qkv"] == [0, 0, 0]


def test_a_task_needs_no_training_data_and_a_model_may_have_fewer_outputs(tmp_path):
    @dataclass(frozen=True)
    class Asked(Task):
        d_vocab, length = 7, 3

        def held_out(self, seed):
            return np.array([[1, 2, 6]]), np.array([3])

    whole = scrambled(TASK, seed=0, **SIZES)
    fewer = {n: w[..., :6].clone() if "unembed" in n else w for n, w in whole.weights.items()}
    torch.save(fewer, tmp_path / "m.pt")

    @claim(
        "t.last", on=Released("theirs", tmp_path, task=Asked(), act_fn="relu"), expect=above(-100)
    )
    def measure(model):
        return model.logits(model.held_out()[0])[0, -1]

    (result,) = evaluate(measure).claims
    expected = float(whole.logits(torch.tensor([[1, 2, 6]]))[0, 5])
    assert result.seeds[0].values["value"] == pytest.approx(expected, abs=1e-5)
    assert result.control_measured == 1


def test_load_model_opens_what_people_have(tmp_path, monkeypatch, capsys, tiny):
    monkeypatch.setenv("HOME", str(tmp_path))
    first = save_transformer(tmp_path / "a.safetensors")
    second = scrambled(TASK, seed=1, **SIZES)
    torch.save({"model": second.weights}, tmp_path / "b.pt")
    tokens = first.held_out()[0]
    for model, what in [
        (first, ["~/a.safetensors"]),
        (second, [tmp_path / "b.pt"]),
        (first, [tmp_path]),
        (second, [tmp_path, "b.pt"]),
        (second, [Released("theirs", "~", **RELU), np.int64(1)]),
    ]:
        torch.testing.assert_close(load_model(*what)(tokens)[:, -1], model.logits(tokens))
    assert "b.pt is read with act_fn=relu, norm=none, attention=causal" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"no file 123, but a\.safetensors, b\.pt"):
        load_model(tmp_path, 123)

    torch.save(first.lens().state_dict(), tmp_path / "joined.pt")
    with pytest.raises(InputError, match="pass n_heads="):
        load_model(tmp_path / "joined.pt")
    torch.testing.assert_close(load_model("~/joined.pt", n_heads=2).W_Q, first.lens().W_Q)
    assert load_model(tiny, np.int64(0), lens=False).seed == 0


def test_a_module_is_loaded_strictly_but_for_its_tied_weights(tmp_path):
    def build(width=2):
        model = torch.nn.Sequential(torch.nn.Embedding(3, width), torch.nn.Linear(width, 3))
        model[1].weight = model[0].weight
        return model

    model, path = build(), tmp_path / "m.safetensors"
    save_model(model, path)
    loaded = load_model(Released("theirs", path, build=build))
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    with pytest.raises(InputError, match="size mismatch"):
        load_model(Released("theirs", path, build=build, width=4))
    for change, cause in [
        ({"2.weight": torch.ones(1)}, "Unexpected key"),
        ({"2.weight": np.ones(1)}, "a NumPy value"),
        ({"1.bias": torch.ones(3, dtype=torch.int8)}, "not floating-point"),
        ({"1.bias": None}, "Missing key"),
        ({"1.weight": torch.ones(3, 2)}, "the module ties them"),
    ]:
        state = {n: w for n, w in (model.state_dict() | change).items() if w is not None}
        torch.save(state, tmp_path / "m.pt")
        with pytest.raises(InputError, match=cause):
            load_model(Released("theirs", tmp_path / "m.pt", build=build))


def test_files_that_do_not_belong_together_are_refused(tmp_path, tiny):
    save_transformer(tmp_path / "a.safetensors")
    source = Released("theirs", tmp_path, **RELU)
    with pytest.raises(InputError, match="only with as many other files"):
        evaluate(claim("t.pair", on=(source, tiny), expect=above(0))(lambda model: 1))
    with pytest.raises(InputError, match="named twice"):
        load_model([tmp_path / "a.safetensors"] * 2)
    save_transformer(tmp_path / "b.safetensors", d_mlp=4)
    with pytest.raises(InputError, match=r"d_mlp=10 and b\.safetensors has 4"):
        load_model(source)


def test_a_file_that_changes_during_the_run_is_an_error(tmp_path):
    for value in (1, 2):
        save_weight(tmp_path / f"{value}.pt", value)

    @claim("t.edits", on=Released("theirs", tmp_path, build=linear), expect=above(0))
    def measure(model):
        save_weight(tmp_path / "2.pt", 3)
        return 1

    assert "changed since the run began" in evaluate(measure).claims[0].error


@pytest.mark.parametrize(
    ("files", "how", "cause"),
    [
        ("m.pt", {}, "either task="),
        ("m.pt", {"task": TASK, "build": linear}, "either task="),
        ("m.pt", {"task": TASK, "steps": 3}, "unknown setting 'steps'"),
        ("m.pt", {"build": linear, "width": 3}, "'width' is not a parameter of build"),
        ([], {"task": TASK}, "files takes paths"),
        ("https://localhost/m.pt", {"task": TASK}, "end it in #sha256="),
        (f"ftp://localhost/m.pt#sha256={'0' * 64}", {"task": TASK}, "an address is https://"),
    ],
)
def test_a_faulty_declaration_is_refused(files, how, cause):
    with pytest.raises(InputError, match=cause):
        Released("theirs", files, **how)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(transports, "SECONDS_BEFORE_RETRY", 0)
    with serving(tmp_path / "site") as server:
        server.sha256 = save_weight(server.folder / "m.pt", 5)
        server.file = f"{server.address}/files/m.pt#sha256={server.sha256}"
        yield server


def test_workers_download_once_and_later_runs_need_no_server(project, server):
    project.write(STUDY.format(files=server.file))
    run = project.run_apart("-n2")
    run.assert_outcomes(passed=1)
    assert "Downloading m.pt" in run.stdout.str() + run.stderr.str()
    assert server.requests == ["m.pt"]
    project.run().assert_outcomes(passed=1)
    assert server.requests == ["m.pt"]
    assert project.claims[WEIGHT]["seeds"][0]["values"] == {"value": 5}

    (project.zoo / "released" / server.sha256).write_bytes(b"damaged")
    project.run().assert_outcomes(passed=1)
    assert server.requests == ["m.pt"] * 2


def test_a_download_reports_its_share(server, tmp_path, monkeypatch):
    monkeypatch.setattr("circuitclaims.run.events.SECONDS_BETWEEN_EVENTS", 0)
    (server.folder / "big").write_bytes(contents := bytes(10**6))
    address = f"{server.address}/files/big#sha256={hashlib.sha256(contents).hexdigest()}"
    events = []
    downloading.download(tmp_path / "zoo", events.append, downloading.Address.parse(address))
    shares = [event.share for event in events if getattr(event, "stage", "") == "downloading"]
    assert shares == sorted(shares)
    assert 0 == shares[0] < shares[1] < shares[-1] == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("corrupt", "has the sha256 [0-9a-f]{64}, and [0-9a-f]{64} was asked for"),
        ("truncate", "without sending complete message body.*after 3 attempts"),
        ("oversize", "larger than"),
        (404, "could not download m.pt: HTTP 404"),
    ],
)
def test_a_faulty_download_is_refused_and_not_kept(server, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(downloading, "LARGEST_FILE", (server.folder / "m.pt").stat().st_size)
    server.faults["m.pt"] = [fault] * 3
    source = Released("theirs", server.file, build=linear)
    with pytest.raises(InputError, match=cause):
        load_model(source, zoo_dir=tmp_path / "zoo")
    assert {path.suffix for path in (tmp_path / "zoo" / "released").iterdir()} <= {".lock"}
    server.faults.clear()
    assert load_model(source, zoo_dir=tmp_path / "zoo").weight.item() == 5


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """The server in the hub's place, with an empty cache."""
    on_loopback = partial(huggingface_hub.hf_hub_download, endpoint=server.address)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", on_loopback)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    server.source = Released("a", f"hf://owner/repo@v1/m.pt#sha256={server.sha256}", build=linear)
    return server


def test_a_file_on_the_hub(hub):
    hub.faults["m.pt"] = [401]
    with pytest.raises(InputError, match="GatedRepoError"):
        load_model(hub.source)
    assert load_model(hub.source).weight.item() == 5


def test_the_hubs_cache_serves_another_zoo_offline(hub, tmp_path, monkeypatch):
    load_model(hub.source)
    hub.requests.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load_model(hub.source, zoo_dir=tmp_path / "another").weight.item() == 5
    assert not hub.requests


def test_a_damaged_copy_in_the_hubs_cache_is_downloaded_again(hub):
    hub.faults["m.pt"] = [None, "corrupt"]
    assert load_model(hub.source).weight.item() == 5
    assert len(hub.requests) == 4


def test_too_large_a_file_on_the_hub_is_not_downloaded(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(downloading, "LARGEST_FILE", 100)
    with pytest.raises(InputError, match=r"m\.pt: the server's file is larger than 100 bytes"):
        load_model(hub.source)
    assert not any(blob.stat().st_size for blob in tmp_path.glob("hub/*/blobs/*"))


def test_options_as_people_type_them(project):
    project.write("""
        def train(model, rounds, tag):
            model.bias.data.fill_(len(range(rounds)) + len(tag))
        settings = {"rounds": 1, "tag": "a"}
        OWN = CustomRecipe("own", lambda: torch.nn.Linear(1, 1), train, settings=settings)

        @claim("t.any", on=[TINY, OWN], expect=above(0))
        def test_any(model):
            return 1
    """)
    typed = ["steps=1e1", "optimizer=AdamW", "weight-decay=1e-2", "rounds=1.5e3", "tag=1e4"]
    run = project.run(*(f"--zoo-set={text}" for text in typed), "--zoo-seeds=0,2,7")
    run.assert_outcomes(passed=2)
    tiny, own = (model["settings"] for model in project.results["models"].values())
    assert (tiny["steps"], tiny["optimizer"], tiny["weight_decay"]) == (10, "adamw", 0.01)
    assert own == {"rounds": 1500, "tag": "1e4"}
    assert [seed["label"] for seed in project.claims["t.any[own]"]["seeds"]] == ["0", "2", "7"]


def measured(source):
    declared = claim("t.a", on=source, expect=above(0))
    return evaluate(declared(lambda model: next(model.parameters()).sum()))


def test_the_path_of_one_file_takes_a_seed_as_it_always_has(tmp_path):
    model = save_transformer(tmp_path / "m.safetensors")
    assert torch.equal(
        load_model(tmp_path / "m.safetensors", seed=123).W_E, model.weights["embed.W_E"]
    )


@pytest.mark.parametrize(
    "keep",
    [
        lambda model, drawn: setattr(model, "noise", drawn),
        lambda model, drawn: setattr(model, "_noise", {"all": [drawn.numpy()]}),
        lambda model, drawn: model.register_buffer("noise", drawn, persistent=False),
    ],
    ids=["attribute", "nested", "buffer"],
)
def test_a_tensor_that_build_draws_and_the_file_lacks_is_refused(tmp_path, keep):
    def build(draw):
        keep(model := linear(), draw(3))
        return model

    save_weight(tmp_path / "m.pt", 1)
    assert load_model(Released("theirs", tmp_path, build=partial(build, torch.ones))).weight == 1
    with pytest.raises(InputError, match=r"build draws _?noise at random"):
        load_model(Released("theirs", tmp_path, build=partial(build, torch.randn)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: scrambled(TASK, seed=torch.seed(), **SIZES, norm="ln").lens(),
        lambda: torch.nn.Sequential(torch.nn.LSTM(2, 2), torch.nn.TransformerEncoderLayer(2, 1, 2)),
    ],
    ids=["bridge", "torch"],
)
def test_second_names_of_a_modules_own_weights_are_not_taken_for_draws(tmp_path, build):
    torch.save(state := build().state_dict(), tmp_path / "m.pt")
    torch.testing.assert_close(load_model(Released("a", tmp_path, build=build)).state_dict(), state)


def test_a_build_that_returns_one_module_leaves_it_untrained(tmp_path):
    save_weight(tmp_path / "m.pt", 5)
    net = linear()
    net.weight.data.fill_(-1)
    (result,) = measured(Released("theirs", tmp_path, build=lambda: net)).claims
    assert result.seeds[0].values == {"value": 5}
    assert result.control[0].values == {"value": -1}


def test_a_build_that_loads_the_file_itself_gives_no_control(tmp_path):
    save_weight(tmp_path / "m.pt", 5)
    net = linear()
    net.weight.data.fill_(5)
    results = measured(Released("theirs", tmp_path, build=lambda: net))
    assert results.claims[0].control_measured == 0
    assert "build gives the trained weights" in results.run.warnings[0]


def test_a_second_name_is_skipped_and_named_and_a_tied_layer_is_not(tmp_path):
    def build():
        return torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))

    source, weight = Released("theirs", tmp_path, build=build), torch.eye(2)
    save_file({"0.weight": weight, "x_embed": weight.clone()}, tmp_path / "m.safetensors")
    assert "x_embed (it is a second name for 0.weight)" in repr(measured(source))
    save_file({"0.weight": weight, "1.weight": weight.clone()}, tmp_path / "m.safetensors")
    with pytest.raises(InputError, match="Unexpected key"):
        load_model(source)


def test_a_scalar_parameter_in_an_npz(tmp_path):
    np.savez(tmp_path / "m.npz", temperature=2.0, loss=0.5)
    scalar = partial(torch.nn.ParameterDict, {"temperature": torch.tensor(1.0)})
    assert load_model(Released("theirs", tmp_path, build=lambda: scalar())).temperature == 2


@pytest.mark.parametrize("task", [None, TASK])
@pytest.mark.parametrize("names", ["W_E", "W_pos", "1.attn.W_K", "0.attn.W_O", "W_in", "W_U", "W_"])
def test_a_transposed_matrix_is_named(tmp_path, task, names):
    weights = scrambled(TASK, seed=0, **SIZES).weights
    turned = {name: weight.mT for name, weight in weights.items() if names in name}
    torch.save(weights | turned, file := tmp_path / "m.pt")
    with pytest.raises(InputError, match=f"{next(iter(turned))} has shape .*transposed.*build="):
        load_model(Released("theirs", file, task=task) if task else file)


def test_addresses_that_differ_only_in_their_query_are_two_files(server):
    files = [
        f"{server.address}/files/get?id={n}#sha256={save_weight(server.folder / f'get?id={n}', n)}"
        for n in (1, 2)
    ]
    (result,) = measured(Released("theirs", files, build=linear)).claims
    assert [seed.values["value"] for seed in result.seeds] == [1, 2]
    assert "id=" not in result.model_dump_json()


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("datasets/owner/repo/m.pt", "datasets/owner/repo/resolve/main/m.pt"),
        ("models/owner/repo/a/m.pt", "owner/repo/resolve/main/a/m.pt"),
        ("owner/repo@refs/pr/3/m.pt", "owner/repo/resolve/refs%2Fpr%2F3/m.pt"),
    ],
)
def test_the_hubs_own_forms_of_an_address(hub, address, path):
    sha256 = save_weight(hub.folder / path, 7)
    assert load_model(Released("a", f"hf://{address}#sha256={sha256}", build=linear)).weight == 7


def test_files_that_are_lacking_show_the_note_on_how_to_get_them(tmp_path):
    source = Released("theirs", tmp_path / "gone.pt", build=torch.nn.Identity, note="Clone it.")
    with pytest.raises(InputError, match=r"no file or folder .*gone.pt. Clone it."):
        load_model(source)


def labels_of(opened):
    return [run.label for run in opened.runs([], None)]


class Options:
    """As the training_args.bin that Hugging Face's Trainer writes into every checkpoint."""


def test_a_trainers_folder_and_a_pattern_with_its_own_ending_open(tmp_path):
    def build():
        return torch.nn.Linear(1, 1)

    (run := tmp_path / "checkpoint-20").mkdir()
    torch.save(build().state_dict(), run / "pytorch_model.bin")
    torch.save(Options(), run / "training_args.bin")
    torch.save(build().state_dict(), tmp_path / "seed0.tar")
    opened = Released("theirs", run, build=build).open(None)
    assert (labels_of(opened), [*opened.facts.left_out]) == (
        ["pytorch_model.bin"],
        ["training_args.bin"],
    )
    opened = Released("theirs", tmp_path / "*.tar", build=build).open(None)
    assert labels_of(opened) == ["seed0.tar"]


def test_lightnings_hyperparameters_do_not_stop_its_weights(tmp_path, monkeypatch):
    module = type(sys)("lightning.fabric.utilities.data")
    module.AttributeDict = type("AttributeDict", (dict,), {"__module__": module.__name__})
    with monkeypatch.context() as patch:
        for name in ("lightning", module.__name__):
            patch.setitem(sys.modules, name, module)
        state = torch.nn.Linear(1, 1).state_dict()
        saved = {"state_dict": state, "hyper_parameters": module.AttributeDict(lr=0.1)}
        torch.save(saved, tmp_path / "a.ckpt")
    model = load_model(Released("a", tmp_path, build=lambda: torch.nn.Linear(1, 1)))
    torch.testing.assert_close(model.state_dict(), state)
