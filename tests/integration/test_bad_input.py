"""Bad models and flags get a message with cause and remedy."""

import onnx
import pytest

import ortstress
from ortstress.errors import SetupError
from real_models.miniatures import GRAPHS, build, miniature
from support import ROOT, cli

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def hunt(path, **settings):
    settings = {"time": 0.2, "scenario": "values", "seed": 1, "out": path.parent / "results", **settings}
    return ortstress.run(path, workarounds=False, **settings).cases[0]


@pytest.mark.parametrize(
    ("file", "damage", "words"),
    [
        ("dense.onnx", lambda content: content[:-20], "cut short.*download it again"),
        ("dense.onnx", lambda content: b"", "cut short"),
        ("dense.onnx", lambda content: b"<!DOCTYPE html>", "another kind of file"),
        ("dense.onnx", lambda content: LFS_POINTER, "git lfs pull"),
        ("dense.onnx", lambda content: b"\x14\0\0\0ORTM" + content[:30], "export it again"),
        ("weights.bin", lambda content: content[:-1], "cut short: the model needs 128 bytes"),
        ("weights.bin", lambda content: LFS_POINTER, "git lfs pull"),
        ("weights.bin", None, r"weights\.bin, which is missing. Put it beside the model"),
    ],
)
def test_a_damaged_file(file, damage, words, tmp_path):
    path = miniature("dense", tmp_path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    if damage:
        (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    else:
        (tmp_path / file).unlink()
    with pytest.raises(SetupError, match=words):
        hunt(path)


def test_an_opset_that_is_too_new_is_unsupported(tmp_path):
    model = build(*GRAPHS["dense"])
    model.opset_import[0].version = 99
    onnx.save(model, tmp_path / "new.onnx")
    case = hunt(tmp_path / "new.onnx")
    assert case.verdict == "unsupported"
    assert "--ort latest" in case.reason


def test_an_unknown_operator(tmp_path):
    model = build("g (float[n] x) => (float[n] y) { y = acme.Magic(x) }", {})
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    onnx.save(model, tmp_path / "custom.onnx")
    with pytest.raises(SetupError, match=r"operator acme:Magic, .*--custom-ops"):
        hunt(tmp_path / "custom.onnx")


def test_when_no_guess_works_the_flag_that_is_shown_settles_it(tmp_path):
    path = miniature("picky", tmp_path)
    with pytest.raises(SetupError, match=r"(?s)look at 'x'.*cannot be reshaped.*--shape x=N,N"):
        hunt(path)
    assert hunt(path, shape="x=7,11").calls


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"threads": 257}, "--threads 257: .* 256"),
        ({"time": "soon"}, "give a duration"),
        ({"shape": "x=999999999,4"}, "past the limit"),
        ({"shape": "1,4"}, "KEY=VALUE"),
        ({"shape": "x=1,4", "inputs": "a.npz"}, "Give one"),
        ({"inputs": "missing.npz"}, "no such file or folder"),
        ({"in_place": "x=y"}, "no output 'x'"),
        ({"in_place": "y=x"}, "must have the shape of its input"),
        ({"custom_ops": "missing.so"}, "no such file"),
        ({"custom_ops": ROOT / "README.md"}, "cannot load the library"),
        ({"option": "enable_mem_patern=0"}, "Did you mean enable_mem_pattern"),
        ({"option": "session.disable_prepaking=1"}, "Did you mean session.disable_prepacking"),
        ({"option": "ep.context_enabel=1"}, "would ignore it"),
        ({"option": "execution_mode=fast"}, "ORT_SEQUENTIAL, ORT_PARALLEL"),
        ({"option": "intra_op_num_threads=99999"}, "from 0 to 1024"),
        ({"ep_option": "device_id=0"}, "CPUExecutionProvider has no such option"),
    ],
    ids=lambda value: str(value).replace(str(ROOT), ""),
)
def test_a_wrong_flag(settings, words, tmp_path):
    with pytest.raises(SetupError, match=words):
        hunt(miniature("dense", tmp_path), **settings)


def test_options_reach_the_session(tmp_path):
    optimised = tmp_path / "optimised.onnx"
    options = {
        "optimized_model_filepath": optimised,
        "graph_optimization_level": "basic",
        "session.save_model_format": "ORT",
    }
    hunt(miniature("dense", tmp_path), option=options)
    assert optimised.read_bytes()[4:8] == b"ORTM"


def test_the_command_exits_2_without_a_traceback(tmp_path):
    path = miniature("dense", tmp_path)
    done = cli("run", path, "--out", path / "results", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("ortstress: Cannot write results")
    assert "Traceback" not in done.stderr
