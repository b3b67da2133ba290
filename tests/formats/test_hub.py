"""Importing from the hub, through its real client and a server on this machine."""

import hashlib
import http.server
import threading
from functools import partial

import pytest
from huggingface_hub import constants, hf_hub_download
from torch.testing import assert_close

from pellucid.formats import hub

REFUSALS = {"missing": (401, "RepoNotFound"), "gated": (403, "GatedRepo"), "broken": (400, "")}


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Serves each folder in `tmp_path` as `owner/FOLDER`, and lists the files asked for."""
    names = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, repository, *_, name = self.path.split("/")
            names.append(name)
            path = tmp_path / repository / name
            body = path.read_bytes() if path.is_file() else b""
            status, code = REFUSALS.get(repository, (200, "") if body else (404, "EntryNotFound"))
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        here = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setattr(hub, "hf_hub_download", partial(hf_hub_download, **here))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield names
        server.shutdown()


def test_shards_are_fetched_without_code_and_then_serve_offline(
    saved, asked, opened, tokens, monkeypatch
):
    theirs, folder = saved("llama", shard="4KB")
    (folder / "modeling.py").write_text("raise SystemExit")
    assert_close(opened("hf:owner/llama").model(tokens), theirs(tokens).logits)
    assert all(name.endswith((".json", ".safetensors")) for name in asked)
    asked.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_close(opened("hf:owner/llama").model(tokens), theirs(tokens).logits)
    assert not asked


def test_no_weights_are_fetched_only_to_be_refused(saved, asked, reconfigure, cli, tmp_path):
    reconfigure(saved("llama")[1], model_type="gemma")
    ran = cli("import", "hf:owner/llama", "--out", tmp_path / "run")
    assert ran.status == 2 and "hf:owner/llama is for the architecture gemma" in ran.err
    assert set(asked) == {"config.json"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("owner/missing", "is missing"),
        ("owner/gated", "is gated"),
        ("owner/broken", "status 400"),
        ("owner/empty", "has no config.json"),
        ("owner/a/b", "write hf:OWNER/REPO"),
        ("owner/new", "you are offline"),
    ],
)
def test_an_error_says_which_it_was(asked, cli, tmp_path, monkeypatch, name, words):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", "offline" in words)
    assert cli("import", f"hf:{name}", "--out", tmp_path / "run").refused(words)
