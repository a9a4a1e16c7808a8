import getpass
import socket
from pathlib import Path

from ortstress.followup.bundle.privacy import Scrubber


def test_paths_names_and_secrets_go_and_node_names_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_TOKEN", "not-a-real-token")
    folder = tmp_path / "my models"
    private = [str(tmp_path), "my models", "not-a-real-token", f" {getpass.getuser()}@", f"@{socket.gethostname()} "]
    log = f"{folder}/a/m.onnx {getpass.getuser()}@{socket.gethostname()} not-a-real-token /encoder/layer.0/Add"
    scrubbed = Scrubber([folder]).text(log)
    assert not [word for word in private if word in scrubbed]
    assert "m.onnx" in scrubbed
    assert "/encoder/layer.0/Add" in scrubbed


def test_options_lose_paths_and_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_TOKEN", "not-a-real-token")
    options = {"cache": str(tmp_path), "table": str(Path.home() / "t.bin"), "key": "not-a-real-token", "n": "1"}
    assert Scrubber([]).options(options, tmp_path) == {"cache": ".", "table": "t.bin", "key": "<secret>", "n": "1"}
