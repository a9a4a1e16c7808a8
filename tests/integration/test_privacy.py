"""What leaves with a bundle, and who may read what a run writes."""

import os
import shutil
import stat
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ortstress
import planted
from ortstress.report.build import build_report, write_report
from support import cli_json, manifest_of, needs_interleaver, operators, save_model

CARD, ACCOUNT, LOWEST_ID, LABEL, OFFSET = (
    4111111111111111,
    5500005555555559,
    7345678901234000,
    8812345678901,
    9912345678902,
)
SALARY, FACTOR, WEIGHT, SLOPE, CENTRE, RARE, HIDDEN, INNER = np.float32(
    [83417.37, 1.2345678, 0.7182818, 0.3141593, 271.8281, 161.8034, 14.14214, 17.32051]
)
WORDS = ("patient-zero", "diagnosis-seven", "nobody-we-know")

GRAPH = f"""
<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 2, "planted" : 1, "mine" : 1]>
g (float[2,64] x, int64[1] card, int64[1] account, int64[40] ids, float salary, string[1] name, int64[2] layout)
    => (float[?,?] y, int64[1] moved, int64[40] same, float scaled, int64[1] label, float[?] tiled, float[2,64] chosen,
        float[2,64] sparsely, float[2,64] wrapped)
    <float factor = {{{FACTOR}}}, int64[1] offset = {{{OFFSET}}}, int64[1] four = {{4}}, bool yes = {{1}}>
{{
    raced = planted.SharedScratch<window_ns = 0, rarity = 1, fixed = 0>(x)
    weighted = Mul(raced, weights)
    leaky = LeakyRelu<alpha = {SLOPE}>(weighted)
    centred = ai.onnx.ml.Scaler<offset = [{CENTRE}], scale = [1.0]>(leaky)
    y = Reshape(centred, layout)
    moved = Add(card, offset)
    same = Identity(ids)
    scaled = Mul(salary, factor)
    label = ai.onnx.ml.LabelEncoder<
        keys_strings = ["{WORDS[1]}"], values_int64s = [{LABEL}], default_int64 = {LABEL}
    >(name)
    digit = Mod(account, four)
    row = ReduceMax<axes = [0], keepdims = 0>(x)
    tiled = Tile(row, digit)
    chosen = If<
        then_branch = one () => (float[2,64] a) {{ c = Constant<value = int64[2] {{2, 64}}>() a = Reshape(x, c) }},
        else_branch = other () => (float[2,64] b) {{ c = Constant<value_float = {HIDDEN}>() b = Add(x, c) }}
    >(yes)
    sparsely = Add(x, sparse)
    wrapped = mine.Shifted(x)
}}
<domain: "mine", opset_import: ["" : 17]>
Shifted (v) => (w) {{ by = Constant<value = float {{{INNER}}}>() w = Add(v, by) }}
"""


def spellings(value):
    """As an array, a protobuf and a report hold it."""
    if isinstance(value, str):
        return [value.encode(), value.encode("utf-32-le")]
    if isinstance(value, int):
        return [np.int64(value).tobytes(), TensorProto(int64_data=[value]).SerializeToString()[2:], b"%d" % value]
    return [value.tobytes(), str(value)[:-1].encode()]


def found_in(bundle, values):
    with zipfile.ZipFile(bundle) as archive:
        everything = b"".join(map(archive.read, archive.namelist())) + Path(bundle).read_bytes()
    return [value for value in values if any(one in everything for one in spellings(value))]


@needs_interleaver
def test_no_value_of_the_users_survives_random_data_but_the_shapes_that_are_listed(planted_library, tmp_path):
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.append(numpy_helper.from_array(np.full((2, 64), WEIGHT), "weights"))
    rare = numpy_helper.from_array(np.float32([RARE]), "sparse"), numpy_helper.from_array(np.int64([5]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*rare, [2, 64]))
    model.training_info.add().initialization.initializer.append(numpy_helper.from_array(np.array([WORDS[2]], object)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=256)
    sample = {"card": [CARD], "account": [ACCOUNT], "ids": LOWEST_ID + np.arange(40), "name": [WORDS[0]]}
    sample |= {"salary": SALARY, "layout": [8, 16]}
    samples = [{**sample, "x": np.arange(128, dtype="f4").reshape(2, 64) + step} for step in range(8)]
    keywords = {"custom_ops": planted_library, "scenario": "interleave", "workarounds": False, "seed": 1, "time": 60}
    (case,) = ortstress.run(tmp_path / "m.onnx", inputs=samples, out=tmp_path, **keywords).cases
    private = [
        CARD,
        ACCOUNT,
        LOWEST_ID,
        LABEL,
        OFFSET,
        SALARY,
        FACTOR,
        WEIGHT,
        SLOPE,
        CENTRE,
        RARE,
        HIDDEN,
        INNER,
        *WORDS,
    ]
    assert found_in(case.bundle, private) == private

    # With no time to cut nodes, every kind of value is still there to be replaced.
    status, shrunk = cli_json("shrink", case.bundle, "--random-data", "--time", "1ms", "--seed", 1, cwd=tmp_path)
    assert (status, shrunk["random_data"]) == (0, True)
    assert {"LabelEncoder", "If", "Tile"} <= set(operators(shrunk["bundle"]))
    assert found_in(shrunk["bundle"], private) == []
    manifest = manifest_of(shrunk["bundle"])
    for name in manifest["inputs"]:
        with zipfile.Path(shrunk["bundle"], name).open("rb") as file:
            assert np.load(file)["ids"].max() < LOWEST_ID / 1e6
    assert (manifest["holds_user_data"], manifest["remaining"]) == (False, shrunk["remaining"])
    assert [one for one in shrunk["remaining"] if one.startswith(("the input", "constants"))] == [
        "the input layout, which gives the shape of Reshape: [8, 16]",
        "constants that give the shape of Tile: [4]",
        "constants that give the shape of Reshape: [2, 64]",
    ]
    issue = zipfile.Path(shrunk["bundle"], "ISSUE.md").read_text()
    assert all(one in issue for one in shrunk["remaining"])
    assert manifest["reproduction"]["shown"] > 0
    assert readers_of(Path(shrunk["bundle"])) == readers_of(Path(case.bundle)) == {"owner"}


@pytest.mark.slow
def test_a_real_race_survives_random_data(tmp_path):
    keywords = {"ort": "1.19.2", "scenario": "values", "seed": 1, "workarounds": False, "time": 60, "out": tmp_path}
    (case,) = ortstress.run("gqa-rotary", **keywords).cases
    status, shrunk = cli_json("shrink", case.bundle, "--random-data", "--time", "15s", "--seed", 1, cwd=tmp_path)
    assert (status, shrunk["random_data"]) == (0, True)
    assert any("the length of GroupQueryAttention" in one for one in shrunk["remaining"])


def readers_of(*paths):
    return {"others" if stat.S_IMODE(path.stat().st_mode) & 0o077 else "owner" for path in paths}


@pytest.fixture
def open_folder():
    """One that everyone may enter, as pytest's are not."""
    folder, umask = Path(tempfile.mkdtemp(dir="/tmp")), os.umask(0o022)
    folder.chmod(0o755)
    yield folder
    os.umask(umask)
    shutil.rmtree(folder)


@pytest.mark.skipif(not Path("/tmp").is_dir(), reason="it needs the modes of POSIX")
@pytest.mark.parametrize("closed", [None, "models", "models/m.onnx", "models/weights", "samples/0.npz"])
def test_a_result_is_as_closed_as_the_most_closed_of_its_sources(open_folder, closed):
    for name in ("models", "samples"):
        (open_folder / name).mkdir()
    model = onnx.load(save_model(open_folder / "models/m.onnx", "g (float[4] x) => (float[4] y) { y = Add(x, w) }"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(4, "f4"), "w"))
    onnx.save(model, open_folder / "models/m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    (open_folder / "models/weights").chmod(0o644)
    np.savez(open_folder / "samples/0.npz", x=np.arange(4, dtype="f4"))
    if closed:
        (open_folder / closed).chmod(0o750)
    out = open_folder / "results"
    keywords = {"scenario": "values", "time": 0.01, "seed": 1, "out": out, "save_inputs": open_folder / "saved"}
    ortstress.run(open_folder / "models/m.onnx", inputs=open_folder / "samples", **keywords)
    reports = write_report(build_report([out], []), open_folder / "report").values()
    assert readers_of(*out.rglob("*"), *reports) == {"owner" if closed else "others"}
    assert readers_of(*(open_folder / "saved").iterdir()) == {"owner"}


@pytest.mark.skipif(not Path("/tmp").is_dir(), reason="it needs the modes of POSIX")
def test_one_closed_model_closes_the_result_and_bundles_of_a_pytest_run(open_folder, planted_library, pytester):
    model = planted.write_model("writes-input", open_folder)
    model.chmod(0o600)
    library = shutil.copy(planted_library, open_folder)
    pytester.makepyfile(f"""
        def test_it(assert_thread_safe):
            assert_thread_safe({str(model)!r}, custom_ops={library!r}, scenario="values", seed=1, workarounds=False)
    """)
    pytester.runpytest(f"--ortstress-out={open_folder / 'results'}").assert_outcomes(failed=1)
    written = list((open_folder / "results").rglob("*"))
    assert ({path.suffix for path in written}, readers_of(*written)) == ({"", ".json", ".zip"}, {"owner"})
