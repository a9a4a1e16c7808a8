import base64
import io
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortstress.cases.inputs.conform import conform
from ortstress.cases.inputs.readers import MAX_SAMPLES, Sample, read_samples
from ortstress.errors import SetupError
from ortstress.protocol.replies import Port, Signature

SIGNATURE = Signature(
    (Port("ids", "tensor(int64)", ("n", 2)), Port("x", "tensor(float)", ("n", 3))),
    (),
    (Port("y", "tensor(float)", ()),),
    0.0,
)
FEED = {"ids": np.array([[1, 2], [3, 4]]), "x": np.array([[0.1, 2, 3], [4, 5, 6]], np.float32)}
LISTS = {"ids": [[1, 2], [3, 4]], "x": [[0.1, 2, 3], [4, 5, 6]]}


def npz(folder):
    np.savez(folder / "a.npz", y=np.zeros(3), **FEED)
    return folder / "a.npz"


def unnamed_npz(folder):
    np.savez_compressed(folder / "a.npz", *FEED.values())
    return folder / "a.npz"


def npy_folder(folder):
    for name, array in FEED.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def onnx_test_data(folder):
    (folder / "test_data_set_0").mkdir()
    for number, array in enumerate(FEED.values()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "test_data_set_0" / f"input_{number}.pb")
    return folder


def plain_json(folder):
    (folder / "a.json").write_text(json.dumps(LISTS), encoding="utf-16")
    return folder / "a.json"


def polygraphy_json(folder):
    def encoded(array):
        np.save(file := io.BytesIO(), array)
        return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}

    (folder / "a.json").write_text(json.dumps([FEED], default=encoded))
    return folder / "a.json"


def script(folder):
    (folder / "make.py").write_text(f"def mine():\n    print('hello')\n    yield {LISTS}\n")
    return folder / "make.py:mine"


def among_strays(folder):
    npz(folder)
    for stray in (".DS_Store", "._a.npz", "Thumbs.db", "README.md"):
        (folder / stray).write_bytes(b"\0\1")
    (folder / "config.json").write_text('{"labels": 3}')
    (folder / "unfinished.json").write_text("{ // settings")
    np.save(folder / "labels.npy", np.arange(3))
    return folder


def read(source):
    return [conform(sample, SIGNATURE) for sample in read_samples(source, SIGNATURE)]


@pytest.mark.parametrize(
    "write", [npz, unnamed_npz, npy_folder, onnx_test_data, plain_json, polygraphy_json, script, among_strays]
)
def test_every_format_gives_the_same_feed(write, tmp_path, capsys):
    (feed,) = read(write(tmp_path))
    assert feed.keys() == FEED.keys()
    for name, array in FEED.items():
        np.testing.assert_array_equal(feed[name], array, strict=True)
    assert not capsys.readouterr().out


def test_an_expected_output_beside_a_single_input_is_no_sample(tmp_path):
    for name in ("first", "y"):
        np.save(tmp_path / f"{name}.npy", FEED["x"])
    signature = Signature(SIGNATURE.inputs[1:], (), SIGNATURE.outputs, 0.0)
    assert [sample.origin for sample in read_samples(tmp_path, signature)] == [str(tmp_path / "first.npy")]


def test_a_damaged_sample_in_a_folder_is_not_taken_for_a_stray(tmp_path):
    npz(tmp_path)
    (tmp_path / "b.json").write_text(json.dumps(LISTS)[:-5])
    with pytest.raises(SetupError, match=r"Cannot read .*b\.json"):
        read(tmp_path)


def test_an_endless_generator_is_cut_off_and_its_buffers_copied():
    def endless():
        while True:
            feed["ids"] += 1
            yield feed

    feed = {name: array.copy() for name, array in FEED.items()}
    assert [one["ids"][0, 0] for one in read(endless)] == list(range(2, MAX_SAMPLES + 3))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ids", FEED["ids"].astype(np.uint8)),
        ("ids", FEED["ids"].astype(np.float64)),
        ("x", FEED["x"].astype(">f4")),
        ("x", FEED["x"].astype(np.float64)),
        ("x", np.asfortranarray(FEED["x"])),
    ],
)
def test_what_loses_nothing_is_converted(name, value):
    converted = conform(Sample("a", {**FEED, name: value}), SIGNATURE)[name]
    np.testing.assert_array_equal(converted, FEED[name], strict=True)
    assert converted.flags.c_contiguous


def test_an_empty_list_takes_its_inner_axes_from_the_model():
    assert conform(Sample("a", {**FEED, "x": []}), SIGNATURE)["x"].shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.full((2, 3), 0.1)}, r"'x' should be tensor\(float\) \[n, 3\], found float64 with 0.1"),
        ({"ids": [[1.5, 2]]}, "'ids' .* 1.5, which int64 cannot hold"),
        ({"ids": np.array([[2**63, 1]], np.uint64)}, "cannot hold"),
        ({"x": [[1e99, 0, 0]]}, "cannot hold"),
        ({"x": [1, 2, 3]}, r"found shape \[3\]. Add the batch axis"),
        ({"x": [[1, 2, 3], [1]]}, "unequal length"),
        ({"x": [["1", "2", "3"]]}, "found text"),
        ({"x": [[1, None, 3]]}, "found null"),
        ({"x": None}, "lacks the input 'x'"),
        ({"idz": 1}, "Did you mean ids"),
    ],
)
def test_a_misfit_names_the_file_the_input_and_what_was_found(change, words):
    with pytest.raises(SetupError, match=f"a.npz.*{words}"):
        conform(Sample("a.npz", {**FEED, **change}), SIGNATURE)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.npz", b"PK\3\4 cut short", "Cannot read"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.npy", b"", "Give a folder with ids.npy, x.npy"),
        ("a.json", b"[1, 2]", "must hold an object"),
        ("a.json", b"[]", "holds no sample"),
        ("a.json", b'{"x": [1], "x": [2]}', "'x' twice"),
        ("a.pkl", b"", "Pickles are never read"),
        ("a.py", b"import no_such_module", "raised ModuleNotFoundError"),
        ("a.py", b"", "has no function"),
        ("a.PY", b"", "has no function"),
    ],
)
def test_an_unreadable_file_is_explained(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SetupError, match=words):
        read(tmp_path / name)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], dtype=object))
    with pytest.raises(SetupError, match="pickled objects, which are never read"):
        read(tmp_path / "a.npz")


ONE_INPUT = Signature(SIGNATURE.inputs[1:], (), SIGNATURE.outputs, 0.0)


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(("name", "save"), [("a.npz", np.save), ("a.npy", lambda file, x: np.savez(file, x=x))])
def test_numpys_two_formats_are_read_under_each_others_name(name, save, in_folder, tmp_path):
    with (tmp_path / name).open("wb") as file:
        save(file, FEED["x"])
    (sample,) = read_samples(tmp_path if in_folder else tmp_path / name, ONE_INPUT)
    np.testing.assert_array_equal(sample.values["x"], FEED["x"])


def test_labels_beside_the_input_are_no_sample(tmp_path):
    for name, array in {"x": FEED["x"], "more": 2 * FEED["x"], "labels": np.array([0, 1])}.items():
        np.save(tmp_path / f"{name}.npy", array)
    assert [Path(sample.origin).stem for sample in read_samples(tmp_path, ONE_INPUT)] == ["more", "x"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script for an interpreter")
def test_a_python_file_runs_in_the_interpreter_that_is_given(tmp_path):
    (tmp_path / "python").write_text(f'#!/bin/sh\nROWS=5 exec "{sys.executable}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "a.py").write_text("import os\ndef feeds(): yield {'x': [[1, 2, 3]] * int(os.environ['ROWS'])}")
    (sample,) = read_samples(tmp_path / "a.py", ONE_INPUT, tmp_path / "python")
    assert len(sample.values["x"]) == 5
