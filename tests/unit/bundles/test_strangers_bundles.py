"""A bundle from someone else is data. Each test alters the stored bundle as a careless or hostile sender could."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest

from ortstress.errors import SetupError
from ortstress.followup.bundle import read
from ortstress.followup.bundle.manifest import FORMAT
from ortstress.followup.bundle.read import open_bundle
from ortstress.followup.bundle.revive import Where
from ortstress.followup.bundle.trust import remember_as_own
from support import ROOT

STORED = ROOT / "tests" / "stored" / "bundle-format-1.zip"


@pytest.fixture
def altered(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path / "cache"))

    def alter(files=(), folder="", **fields):
        with zipfile.ZipFile(STORED) as stored:
            members = {name: stored.read(name) for name in stored.namelist()}
        members["manifest.json"] = json.dumps({**json.loads(members["manifest.json"]), **fields})
        with zipfile.ZipFile(tmp_path / "altered.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in {**members, **dict(files)}.items():
                archive.writestr(folder + name, content)
        return tmp_path / "altered.zip"

    return alter


def opened(path, *, trust=False):
    with open_bundle(path, trust=trust) as bundle:
        return bundle


def npz(**arrays):
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


def model_with(node, *weights):
    return onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], list(weights))).SerializeToString()


def test_a_bundle_that_was_zipped_again_inside_a_folder_opens(altered):
    assert opened(altered(folder="my bundle/")).manifest.format == 1


@pytest.mark.parametrize("name", ["../out.txt", "/tmp/out.txt", "a/../../out.txt", "..\\out.txt", "C:/out.txt"])
def test_a_path_that_leaves_the_folder_is_refused_even_with_trust(altered, name):
    with pytest.raises(SetupError, match="leaves its folder"):
        opened(altered({name: "x"}), trust=True)


@pytest.mark.parametrize("fields", [{"model": "../model.onnx"}, {"custom_ops": ["/lib/libm.so"]}, {"model": "absent"}])
def test_the_manifest_names_only_files_inside(altered, fields):
    with pytest.raises(SetupError, match="not inside the bundle"):
        opened(altered(**fields), trust=True)


def test_weights_outside_the_folder_are_refused(altered):
    weight = onnx.TensorProto(name="w", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="../weights")
    with pytest.raises(SetupError, match="outside its own folder"):
        opened(altered({"model.onnx": model_with(onnx.helper.make_node("Neg", ["w"], ["y"]), weight)}))


@pytest.mark.parametrize("files", [{"zeros": bytes(2 << 20)}, {"inputs/0.npz": npz(x=np.zeros(1 << 20))}])
def test_oversized_contents_need_trust(altered, monkeypatch, files):
    monkeypatch.setattr(read, "MAX_STRANGER_BYTES", 1 << 20)
    with pytest.raises(SetupError, match=r"too large.*--trust"):
        opened(altered(files))
    assert opened(altered(files), trust=True)


def test_a_newer_format_asks_for_an_upgrade(altered):
    with pytest.raises(SetupError, match=r"newer format.*Upgrade"):
        opened(altered(format=FORMAT + 1))


@pytest.mark.parametrize(
    "change",
    [
        {"files": {"inputs/0.npz": npz(x=np.array([{}], object))}},
        {"files": {"inputs/0.npz": STORED.read_bytes()}},
        {"files": {"inputs": "a file where a folder is"}},
        {"files": {"manifest.json": "[]"}},
        {"values": [99]},
        {"values": []},
        {"threads": 10**6},
    ],
)
def test_damage_is_named(altered, change):
    with pytest.raises(SetupError, match="damaged"):
        opened(altered(**change))


@pytest.mark.parametrize(
    "change",
    [
        {"custom_ops": ["repro.py"]},
        {"plugin_library": "repro.py"},
        {"options": {"optimized_model_filepath": "model.onnx"}},
        {"provider_options": {"anything": "/some/library.so"}},
        {"files": {"model.onnx": model_with(onnx.helper.make_node("EPContext", [], ["y"]))}},
        {"files": {"model.onnx": b"\0\0\0\0ORTM"}, "provider": "TensorrtExecutionProvider"},
    ],
)
def test_what_could_run_code_needs_trust_unless_the_bundle_is_ones_own(altered, change):
    bundle = altered(**change)
    with pytest.raises(SetupError, match="Add --trust"):
        opened(bundle)
    assert opened(bundle, trust=True).trusted
    remember_as_own(bundle)
    assert opened(bundle).trusted


@pytest.mark.parametrize(
    ("package", "version"), [("onnxruntime-lookalike", "1.0"), ("onnxruntime", "1.0 another-package")]
)
def test_only_orts_own_packages_are_installed(altered, package, version):
    environment = json.loads(zipfile.Path(STORED, "manifest.json").read_text())["environment"]
    bundle = opened(altered(environment={**environment, "onnxruntime": version, "packages": {package: version}}))
    with pytest.raises(SetupError, match="--ort or --python"):
        bundle.ort_requirements()


def test_the_provider_cannot_be_a_library(altered):
    with pytest.raises(SetupError, match="--ep"):
        Where().provider(opened(altered(provider="library.so")))
