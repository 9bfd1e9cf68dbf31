"""Train or download, against a real web server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import huggingface_hub
import pytest
from built import entry
from serving import serving

from circuitclaims.model_zoo.store import transports
from circuitclaims.model_zoo.store.zoo import Zoo
from conftest import fill


@pytest.fixture
def published(tmp_path, tiny, command):
    origin = Zoo(tmp_path / "origin", print)
    fill(origin, tiny, [0, 1])
    assert command("zoo", "publish", tmp_path / "site", f"--zoo-dir={origin.folder}")[0] == 0
    return tmp_path / "site"


@pytest.fixture
def server(published, monkeypatch):
    monkeypatch.setattr(transports, "SECONDS_BEFORE_RETRY", 0)
    with serving(published) as server:
        yield server


def origins(zoo, recipe, address, seeds=(0, 1, 2)):
    fill(zoo, recipe, seeds, mirror=str(address))
    assert all(zoo.has(entry(recipe, seed)) for seed in seeds)
    return [zoo.provenance(entry(recipe, seed))[0]["origin"] for seed in seeds]


def test_what_the_mirror_has_is_downloaded_and_the_rest_trained(zoo, tiny, server, warned):
    assert origins(zoo, tiny, f"{server.address}/files/", (1, 2)) == ["downloaded", "trained"]
    assert server.requests == ["manifest.json", entry(tiny, 1)]
    assert not warned


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [
        (404, "HTTP 404", 1),
        (500, "HTTP 500", 3),
        ("truncate", "without sending complete message body", 3),
        ("stall", "ReadTimeout", 3),
        ("corrupt", "sha256 differs", 1),
        ("oversize", "is larger than", 1),
    ],
)
def test_a_faulty_download_warns_and_trains(
    zoo, tiny, server, warned, monkeypatch, fault, cause, attempts
):
    if fault == "stall":
        monkeypatch.setattr(transports, "SECONDS_OF_SILENCE", 1.0)
    server.faults[entry(tiny, 0)] = [fault] * 10
    assert origins(zoo, tiny, f"{server.address}/files") == ["trained", "downloaded", "trained"]
    assert server.requests.count(entry(tiny, 0)) == attempts
    (warning,) = warned
    assert cause in warning


def test_a_file_that_compression_makes_larger_is_downloaded(zoo, tiny, server):
    server.faults[entry(tiny, 0)] = ["gzip"]
    assert origins(zoo, tiny, f"{server.address}/files", [0]) == ["downloaded"]


@pytest.mark.parametrize(
    ("address", "kind", "revision"),
    [
        ("datasets/owner/repo/", "dataset", None),
        ("owner/repo@refs/pr/3", "model", "refs/pr/3"),
        ("owner/repo/@my/branch", "model", "my/branch"),
    ],
)
def test_the_forms_of_a_mirror_on_the_hub(monkeypatch, published, address, kind, revision):
    def download(repository, name, *, cache_dir, tqdm_class, **where):
        assert (repository, where) == ("owner/repo", {"repo_type": kind, "revision": revision})
        return published / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert transports.transport_for(f"hf://{address}")("manifest.json", 10**6)


def test_a_passing_fault_is_retried(zoo, tiny, server, warned):
    server.faults[entry(tiny, 0)] = [500, "truncate"]
    assert origins(zoo, tiny, f"{server.address}/files", [0]) == ["downloaded"]
    assert not warned


@pytest.mark.parametrize(("asked", "origin"), [("3", "downloaded"), ("3600", "trained")])
def test_retry_after_is_honoured_within_reason(
    zoo, tiny, server, warned, monkeypatch, asked, origin
):
    server.faults[entry(tiny, 0)], server.retry_after, waits = [429], asked, []
    monkeypatch.setattr(
        transports, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic)
    )
    assert origins(zoo, tiny, f"{server.address}/files", [0]) == [origin]
    assert max(waits) == 3 if origin == "downloaded" else "asks for 3600 s" in warned[0]


def test_an_escaped_path_is_asked_for_as_written(zoo, tiny, server, published):
    shutil.copytree(published, published / "a%2Fb%3Fc")
    assert origins(zoo, tiny, f"{server.address}/files/a%2Fb%3Fc", [0]) == ["downloaded"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ALL_PROXY", "socks5://127.0.0.1:{}"), ("SSL_CERT_FILE", "no-file.pem")],
)
def test_an_unusable_environment_warns_and_trains(
    zoo, tiny, server, warned, monkeypatch, variable, value
):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, value.format(server.server_port))
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setattr(transports, "_client", transports._client.__wrapped__)
    assert origins(zoo, tiny, f"{server.address}/files", [0]) == ["trained"]
    assert "a proxy variable, SSL_CERT_FILE or SSL_CERT_DIR is unusable" in warned[0]


def test_a_gated_repository_is_explained_in_the_clients_words(
    zoo, tiny, server, warned, monkeypatch
):
    server.faults["manifest.json"] = [401] * 9
    download = partial(huggingface_hub.hf_hub_download, endpoint=server.address, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert origins(zoo, tiny, "hf://owner/repo@v1", [0]) == ["trained"]
    assert "Cannot access gated repo" in warned[0]


def test_an_unreachable_mirror_warns_once(zoo, tiny, warned, monkeypatch):
    monkeypatch.setattr(transports, "SECONDS_BEFORE_RETRY", 0)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        assert origins(zoo, tiny, address) == ["trained"] * 3
    (warning,) = warned
    assert "ConnectError" in warning


@pytest.mark.parametrize("name", ["../outside.safetensors", "/outside", "a/../../b"])
def test_a_manifest_cannot_name_a_path_outside(zoo, tiny, published, warned, name):
    manifest = json.loads((published / "manifest.json").read_text())
    manifest["files"][name] = manifest["files"][entry(tiny, 0)]
    (published / "manifest.json").write_text(json.dumps(manifest))
    assert origins(zoo, tiny, published) == ["trained"] * 3
    assert "is not a path inside a zoo" in warned[0]


def test_another_model_with_a_matching_hash_is_refused(zoo, tiny, published, warned):
    manifest = json.loads((published / "manifest.json").read_text())
    first, second = entry(tiny, 0), entry(tiny, 1)
    manifest["files"][first] = manifest["files"][second]
    (published / first).write_bytes((published / second).read_bytes())
    (published / "manifest.json").write_text(json.dumps(manifest))
    assert origins(zoo, tiny, published, [0]) == ["trained"]
    assert "another model" in warned[0]


def test_publishing_again_keeps_earlier_models_and_strangers_files(zoo, tiny, published, command):
    fill(zoo, tiny, [5])
    command("zoo", "publish", published, f"--zoo-dir={zoo.folder}")
    assert len(json.loads((published / "manifest.json").read_text())["files"]) == 3
    (published / "manifest.json").write_text('{"name": "a web app"}')
    status, output = command("zoo", "publish", published, f"--zoo-dir={zoo.folder}")
    assert (status, "will not overwrite" in output) == (2, True)


def test_hugging_face_through_its_own_client_and_into_the_report(project, server, tmp_path):
    project.write('@claim("t.any", on=TINY, expect=above(0))\ndef test_any(model):\n    return 1\n')
    ours = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    ours |= {"HF_ENDPOINT": server.address, "HF_HOME": str(tmp_path / "hf")}
    ours["AFRESH"] = "huggingface_hub circuitclaims"
    is_ours = f"huggingface_hub.constants.ENDPOINT == {server.address!r}"
    project.pytester.makeconftest(f"import huggingface_hub.constants\nassert {is_ours}")
    arguments = ["-m", "pytest", "--zoo-mirror=hf://owner/repo@v1", "--zoo-seeds=0:3"]
    done = subprocess.run([sys.executable, *arguments], env=ours, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Downloading tiny" in done.stdout
    files = project.results["models"]["tiny"]["files"]
    assert [file["origin"] for file in files] == ["downloaded", "downloaded", "trained"]
    assert "2 downloaded from a mirror" in project.report.read_text(encoding="utf-8")
