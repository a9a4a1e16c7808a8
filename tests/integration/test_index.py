"""Releases are listed and installed from the index that the user configured, for uv or else for pip."""

import importlib.util
import os
import sys
import zipfile

import pytest
from packaging.version import Version

from ortstress.errors import SetupError
from ortstress.runtime import installer


def write_index(folder, tags_by_version):
    (folder / "toy").mkdir(parents=True)
    names = {version: f"toy-{version}-{tag}.whl" for version, tag in tags_by_version.items()}
    for version, name in names.items():
        with zipfile.ZipFile(folder / "toy" / name, "w") as wheel:
            wheel.writestr(f"toy-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}")
            wheel.writestr(f"toy-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"toy-{version}.dist-info/RECORD", "")
    (folder / "toy" / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in names.values()))
    return folder.as_uri()


@pytest.fixture(autouse=True)
def index_in_pip_conf(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    releases = dict.fromkeys(["0.9", "1.1", "1.10", "2.0rc1"], "py3-none-any")
    releases |= {"1.0": "cp39-none-any", "1.2": "py3-none-other_machine"}
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {write_index(tmp_path / 'for-pip', releases)}")
    (tmp_path / "uv.toml").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    if not importlib.util.find_spec("pip"):  # As in an environment that uv made.
        monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "for-pip").as_uri())
    installer._index_from_pip.cache_clear()
    yield
    installer._index_from_pip.cache_clear()


def test_pips_index_gives_the_releases_that_some_python_can_install_here(tmp_path):
    assert installer.installable_versions("toy", Version("1")) == [*map(Version, ["1.0", "1.1", "1.10"])]
    assert installer.run_uv("pip", "install", "--python", sys.executable, "--target", str(tmp_path), "toy==1.1") is None
    with pytest.raises(SetupError, match="--release"):
        installer.installable_versions("absent", Version("1"))


def test_an_index_of_uvs_own_comes_before_pips(tmp_path):
    index = write_index(tmp_path / "for-uv", {"3.0": "py3-none-any"})
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index}"\ndefault = true')
    assert installer.installable_versions("toy", Version("1")) == [Version("3.0")]
