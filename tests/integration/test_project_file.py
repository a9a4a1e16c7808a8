import shlex
import sys
from pathlib import Path

import pytest

from ortstress.config.project_file import combine
from ortstress.errors import SetupError
from support import cli

PROJECT = """
[tool.ortstress]
time = "1m"
threads = 6
option = { session.disable_prepacking = true, intra_op_num_threads = 2 }
targets = ["a.onnx", { model = "models/b.onnx", inputs = "samples", threads = 3, in-place = { present = "past" } }]
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    return tmp_path


def test_paths_start_at_the_file_from_any_folder_below_it(project):
    ((first, shared), (second, own)), run = combine([], {}, project / "src" / "deep")
    assert (Path(first), Path(second)) == (project / "a.onnx", project / "models" / "b.onnx")
    assert (shared.threads, own.threads, run.time) == (6, 3, 60)
    assert (own.inputs, own.in_place, own.seed) == (project / "samples", {"present": "past"}, run.seed)


def test_flags_win_and_options_merge(project):
    flags = {"threads": 9, "option": ["intra_op_num_threads=1"], "shape": ["x=1,4"]}
    (_, (_, own)), _ = combine([], flags, project)
    assert (own.threads, own.inputs) == (9, None)
    assert own.option == {"session.disable_prepacking": "True", "intra_op_num_threads": "1"}


def test_a_model_named_on_the_command_line_keeps_its_table(project, monkeypatch):
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    ((_, settings),), _ = combine(["../models/b.onnx"], {}, Path.cwd())
    assert settings.threads == 3


def test_settings_for_model_files_do_not_stop_a_run_of_the_catalogue(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.ortstress]\ntargets = ["a.onnx"]\ninputs = "samples"')
    ((_, settings),), _ = combine(["conv*"], {}, tmp_path)
    assert settings.inputs is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("treads = 4", "Did you mean threads"),
        ("target = 'a.onnx'", "Did you mean targets"),
        ("threads = 1", "greater than or equal to 2"),
        ("inputs = 4", "give a path"),
        ("option = 4", "KEY=VALUE"),
        ("shape = [1, 4]", "KEY=VALUE"),
        ("targets = [4]", "must be a name, a path, or a table"),
        ("targets = [{ model = 'a.onnx', time = 5 }]", "holds for the whole run"),
        ("time = ", "line 2"),
    ],
)
def test_a_mistake_names_the_file(line, words, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f"[tool.ortstress]\n{line}\n")
    with pytest.raises(SetupError, match=f"pyproject.toml.*{words}"):
        combine([], {}, tmp_path)


def test_a_run_from_a_subfolder_finds_the_launcher_and_names_the_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.ortstress]\npython = "./py.sh"')
    (tmp_path / "py.sh").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (tmp_path / "py.sh").chmod(0o755)
    (tmp_path / "deep").mkdir()
    done = cli("run", "op-add", "--scenario", "values", "--time", "0.01", cwd=tmp_path / "deep")
    assert f"settings: {tmp_path / 'pyproject.toml'}" in done.stdout
    assert f"--python {tmp_path / 'py.sh'}" in done.stdout, done.stderr


def test_a_wheel_and_a_plugin_are_paths_and_names_are_not(tmp_path):
    (tmp_path / "own.whl").touch()
    (tmp_path / "cpu").mkdir()
    lines = 'ort = "own.whl"', 'ep = ["cpu", "./libep.so"]', 'python = "python3"'
    (tmp_path / "pyproject.toml").write_text("\n".join(["[tool.ortstress]", *lines]))
    run = combine([], {}, tmp_path / "cpu")[1]
    assert (run.ort, run.ep) == (str(tmp_path / "own.whl"), ("cpu", str(tmp_path / "libep.so")))
    assert run.python == Path("python3")


def test_a_dotted_module_of_custom_operators_is_no_path(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.ortstress]\ncustom-ops = ["shop.operators", "lib.so"]')
    assert combine([], {}, tmp_path)[1].custom_ops == (Path("shop.operators"), tmp_path / "lib.so")
