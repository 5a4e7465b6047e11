"""--pretrained, against a mock of the hub."""

import json
import ssl
import subprocess

import huggingface_hub
import pytest
from data_support import KILN, kiln
from mock_hub import COMMIT, mock_hub, published
from run_support import class_folders

MODEL = "mobilenetv2_050"
REPOSITORY = f"timm/{MODEL}.lamb_in1k"
FOLDER = f"hf/hub/models--timm--{MODEL}.lamb_in1k"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return published(MODEL, tmp_path_factory.mktemp("published"))


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock_hub({REPOSITORY: files, f"timm/{MODEL}.other": files}, tmp_path / "hf", monkeypatch) as hub:
        yield hub


def fetch(model=MODEL, status=0):
    return kiln("export", "--model", model, "--pretrained", "--output", "out", status=status).stderr


def cached_weights(tmp_path):
    return (tmp_path / FOLDER / "snapshots" / COMMIT / "model.safetensors").read_bytes()


def test_the_hubs_own_client_finds_what_kiln_fetched(hub, files, tmp_path):
    assert "Downloading model.safetensors" in fetch()
    for name, content in files.items():
        path = huggingface_hub.hf_hub_download(
            REPOSITORY, name, cache_dir=tmp_path / "hf/hub", local_files_only=True
        )
        assert (tmp_path / path).read_bytes() == content
    cache = huggingface_hub.scan_cache_dir(tmp_path / "hf/hub")
    assert (cache.warnings, cache.size_on_disk) == ([], sum(map(len, files.values())))


def test_what_is_cached_needs_no_hub_and_offline_asks_none(hub, monkeypatch):
    fetch()
    hub.requests.clear()
    fetch()
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    fetch(f"{MODEL}.lamb_in1k")
    assert "HF_HUB_OFFLINE" in fetch(f"{MODEL}.other", status=1)
    assert hub.requests == []


def test_a_tilde_in_the_cache_is_the_home_folder(hub, files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", "~/hf")
    fetch()
    assert cached_weights(tmp_path) == files["model.safetensors"]


def test_a_tag_names_the_repository(hub):
    assert "timm/mobilenetv2_050.other" in fetch(f"{MODEL}.other")
    assert "no such weights" in fetch(f"{MODEL}.absent", status=1)
    assert "not the name" in fetch(f"{MODEL}.a/b", status=1)


def test_only_the_endpoint_sees_the_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret\n")
    assert "hf_secret" not in fetch()
    seen = {(host, headers.get("Authorization")) for host, _, _, headers in hub.requests}
    assert seen == {("hub", "Bearer hf_secret"), ("storage", None)}


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_goes_on(hub, files, tmp_path, honours_ranges):
    hub.cuts, hub.failures, hub.honours_ranges = [0.25, 0.5], 1, honours_ranges
    fetch()
    size = len(files["model.safetensors"])
    assert [headers.get("Range") for headers in hub.downloads()] == [
        None,
        f"bytes={size // 4}-",
        f"bytes={size // 2}-",
    ]
    assert cached_weights(tmp_path) == files["model.safetensors"]


def test_a_later_command_goes_on_from_what_a_failed_one_left(hub, files, tmp_path):
    hub.cuts = [0.5] * 5
    assert f"cannot fetch {REPOSITORY}" in fetch(status=1)
    assert not (tmp_path / FOLDER / "refs/main").exists()
    fetch()
    assert hub.downloads()[-1]["Range"] == f"bytes={len(files['model.safetensors']) // 2}-"
    assert cached_weights(tmp_path) == files["model.safetensors"]


def test_wrong_bytes_never_enter_the_cache_and_damage_there_is_mended(hub, files, tmp_path):
    hub.corrupts = True
    assert "does not have the hash" in fetch(status=1)
    assert [path.stat().st_size for path in (tmp_path / FOLDER / "blobs").iterdir()] == [
        len(files["config.json"])
    ]
    hub.corrupts = False
    fetch()
    blob = (tmp_path / FOLDER / "snapshots" / COMMIT / "model.safetensors").resolve()
    blob.write_bytes(files["model.safetensors"][:-1] + b"?")
    blob.with_suffix(".incomplete").write_bytes(bytes(len(files["model.safetensors"]) + 1))
    fetch()
    assert cached_weights(tmp_path) == files["model.safetensors"]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_a_proxy_is_used(hub, monkeypatch, variable):
    with hub.serving("proxy") as proxy:
        monkeypatch.setenv(variable, proxy)
        fetch(f"{MODEL}.absent", status=1)
        assert [(host, path.startswith(hub.endpoint)) for host, _, path, _ in hub.requests] == [
            ("proxy", True)
        ]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        fetch(f"{MODEL}.absent", status=1)
        assert hub.requests[-1][0] == "hub"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_is_trusted_only_once_it_is_named(hub, monkeypatch, variable):
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert "
        "-subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    for name in "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    with hub.serving("hub", tls) as endpoint:
        monkeypatch.setenv("HF_ENDPOINT", endpoint + "/")
        assert "SSL_CERT_FILE" in fetch(status=1)
        monkeypatch.setenv(variable, "cert")
        fetch()


def test_one_rank_fetches_and_a_resumed_run_needs_neither_hub_nor_cache(hub, tmp_path):
    class_folders(tmp_path / "data", ["a", "b"], 8, 2)
    words = (
        f"train --model {MODEL} --pretrained --data data --output run --img-size 32 --threads 1 --no-monitor"
    ).split()
    subprocess.run(
        ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2", KILN, *words, "--epochs", "1"],
        check=True,
    )
    assert len(hub.requests) == 5  # Two HEADs, two GETs and a redirect.
    assert "conv_stem.weight\tloaded" in (tmp_path / "run/warm_start.txt").read_text()
    assert json.loads((tmp_path / "run/args.json").read_text())["opt"] == "adamw"

    (tmp_path / "hf").rename(tmp_path / "gone")
    assert "Resuming" in kiln(*words, "--epochs", 2).stderr
    assert "other weights" in kiln(*words, "--model", f"{MODEL}.other", "--epochs", 3, status=2).stderr
    assert len(hub.requests) == 5


@pytest.mark.slow
def test_the_real_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    kiln("export", "--model", "resnet18", "--pretrained", "--output", tmp_path / "a.onnx")
    huggingface_hub.hf_hub_download(
        "timm/resnet18.a1_in1k", "model.safetensors", cache_dir=tmp_path / "cache"
    )
    assert len(list(tmp_path.glob("cache/models--*/blobs/*"))) == 2
