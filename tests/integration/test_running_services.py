"""A URL as the target, against servers that these tests start on loopback."""

import json
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import ortstress
from ortstress.cases.inputs.requests import read_requests
from ortstress.config.addresses import checked_address
from ortstress.config.command import command_for
from ortstress.config.project_file import combine
from ortstress.protocol.replies import UsersError
from ortstress.worker.subjects.code.web import apps
from ortstress.worker.subjects.code.web.exchange import require_httpx
from ortstress.worker.subjects.code.web.running import RunningService
from support import cli

ROWS = [np.random.default_rng(seed).standard_normal(12).tolist() for seed in range(4)]
slow = pytest.mark.slow


class Handler(BaseHTTPRequestHandler):
    """Its path says how it behaves when another request is under way."""

    def do_POST(self):
        server, row = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.paths.append(self.path)
        server.inside.add(self)
        server.last = row
        time.sleep(0.001)
        is_crowded, last = len(server.inside) > 1, server.last
        server.inside.discard(self)
        server.was_crowded |= is_crowded
        factors = {"/rounds": 1 + 1e-7 * is_crowded, "/near": 1 + 0.02 * is_crowded, "/breaks": 1 + server.was_crowded}
        body = {"scores": [one * factors.get(self.path, 1) for one in (last if self.path == "/mixes" else row)]}
        body["waiting"] = int(is_crowded and self.path == "/gauge")
        is_busy = (self.path == "/sheds" and is_crowded and len(server.paths) % 4 == 0) or (
            self.path == "/limits" and server.was_crowded
        )
        self.send_response(429 if is_busy else 307 if self.path.startswith("/moved") else 200)
        self.send_header("location", server.elsewhere if self.path == "/moved-away" else "/sound")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size, was_crowded, elsewhere = 64, False, ""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    servers = []

    def start():
        servers.append(server := Server(("127.0.0.1", 0), Handler))
        server.paths, server.inside, server.url = [], set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("path", "verdict", "words"),
    [
        pytest.param("/mixes", "race", "and not in", marks=slow),
        ("/rounds", "clean", "answers vary with the batch"),
        pytest.param("/sound", "clean", "excludes a failure rate", marks=slow),
        pytest.param("/sheds", "clean", "excludes a failure rate", marks=slow),
        pytest.param("/near", "inconclusive", "--compare", marks=slow),
        pytest.param("/gauge", "inconclusive", "result.body['waiting'] is the same for every sample", marks=slow),
        pytest.param("/breaks", "inconclusive", "lasting damage", marks=slow),
        pytest.param("/limits", "inconclusive", "under load, the service answered 429", marks=slow),
    ],
)
def test_a_running_service_is_judged_from_outside(serve, tmp_path, path, verdict, words):
    (tmp_path / "requests.json").write_text(json.dumps([{"method": "POST", "url": path, "json": row} for row in ROWS]))
    (case,) = ortstress.run(serve().url, inputs="requests.json", seed=1, threads=4, workarounds=False).cases
    assert (case.verdict, case.blame, case.bundle) == (verdict, None, None)
    assert words in case.reason


def test_no_release_or_provider_is_claimed_for_a_running_service(serve, tmp_path):
    (tmp_path / "requests.json").write_text(json.dumps([{"url": "/sound", "json": row} for row in ROWS]))
    url = serve().url
    done = cli("run", url, "--inputs", "requests.json", "--time", "0.5s", cwd=tmp_path)
    printed = done.stdout + done.stderr
    assert f"{url} " in printed
    assert (" on cpu" in printed, "onnxruntime" in printed) == (False, False)


def test_neither_a_proxy_nor_a_redirect_leads_elsewhere(serve, monkeypatch):
    server, other = serve(), serve()
    server.elsewhere = f"{other.url}/sound"
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    service = RunningService(server.url, lambda: None)
    assert service(url="/moved-away", json=[1], follow_redirects=True).status == 307
    assert service(url="/moved", json=[1]).status == 307
    assert service(url="/moved", json=[1], follow_redirects=True) == (200, {"scores": [1], "waiting": 0})
    with pytest.raises(UsersError, match="outside the target"):
        service.check({"url": other.url}, 0)
    assert not other.paths


@slow
def test_a_service_that_is_not_running_is_a_set_up_error(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ortstress.SetupError, match="Check that it is running"):
            ortstress.run(f"http://127.0.0.1:{unheard.getsockname()[1]}", inputs=[{"url": "/"}], out=tmp_path)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ([1, 2], "is a list. Give a request"),
        ({"body": "text"}, "has the key 'body'"),
        ({"json": np.zeros(2)}, "is no request: Object of type ndarray"),
        ({"auth": "a-long-secret"}, "auth must be a name and a password"),
        ({"headers": {"x-key": "a-long-secret\n"}}, "the header x-key has a line break"),
        ({"method": "POST /predict"}, "has the method"),
    ],
)
def test_a_sample_that_is_no_request_is_refused_without_its_secrets(sample, message):
    with pytest.raises(UsersError, match=message) as refusal:
        apps.WsgiApp(None).check(sample, 0)
    assert "a-long-secret" not in str(refusal.value)


def test_only_an_apps_own_parameters_make_it_one():
    assert apps.kind_of_app(lambda scope, receive, send: None) is apps.AsgiApp
    assert apps.kind_of_app(lambda env, start_response: None) is apps.WsgiApp
    assert apps.kind_of_app(lambda image, width, height: None) is None


def test_an_interpreter_without_httpx_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(UsersError, match="-m pip install httpx"):
        require_httpx()


@pytest.mark.parametrize("word", ["http://127.0.0.1:8000", "http://localhost/v1/", "https://[::1]:8443"])
def test_loopback_takes_no_flag(word):
    assert checked_address(word, allow_remote=False).url == word


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("http://service.invalid", "--allow-remote"),
        ("http://127.0.0.1.invalid", "--allow-remote"),
        ("http://me:a-long-secret@127.0.0.1", "no password or query"),
        ("http://127.0.0.1/?key=a-long-secret", "no password or query"),
        ("grpc://127.0.0.1:8001", "not that of an HTTP service"),
        ("http://127.0.0.1:port", "not that of an HTTP service"),
    ],
)
def test_other_addresses_are_refused_from_their_text_alone(word, message):
    with pytest.raises(ortstress.SetupError, match=message) as refusal:
        checked_address(word, allow_remote=False)
    assert "a-long-secret" not in str(refusal.value)


@pytest.mark.parametrize("word", ["127.0.0.1:8000", "localhost:8000/embed"])
def test_an_address_without_its_scheme_is_told_to_add_it(word, tmp_path):
    with pytest.raises(ortstress.SetupError, match=f"http://{word}"):
        ortstress.run(word, out=tmp_path)


def test_the_project_file_takes_a_url_and_a_test_of_results_but_cannot_allow_a_remote_one(tmp_path):
    file = tmp_path / "pyproject.toml"
    file.write_text('[tool.ortstress]\ntargets = [{ model = "http://127.0.0.1:8000", compare = "app.py:same" }]')
    ((word, settings),), _ = combine([], {"allow_remote": True}, tmp_path)
    assert (word, settings.compare) == ("http://127.0.0.1:8000", f"{tmp_path / 'app.py'}:same")
    assert command_for([word], settings).endswith(":same --allow-remote")
    file.write_text("[tool.ortstress]\nallow-remote = true")
    with pytest.raises(ortstress.SetupError, match="cannot be set in a file"):
        combine([], {}, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['[{"url": "/é"}, {"url": "/b"}]', '{"url": "/é"}\r\n\r\n{"url": "/b"}\r\n'])
def test_requests_are_read_from_a_list_or_from_lines(tmp_path, text, encoding):
    (tmp_path / "requests.json").write_bytes(text.encode(encoding))
    assert read_requests(tmp_path / "requests.json") == read_requests(tmp_path) == [{"url": "/é"}, {"url": "/b"}]


@pytest.mark.parametrize(("text", "message"), [('[\n{"url": "/",}]', "not JSON at line 2"), (" ", "holds no request")])
def test_a_file_without_requests_is_refused(tmp_path, text, message):
    (tmp_path / "requests.json").write_text(text)
    with pytest.raises(ortstress.SetupError, match=message):
        read_requests(tmp_path / "requests.json")
