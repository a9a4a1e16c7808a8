"""Opening a bundle, which may be a stranger's, and making a case of it again."""

from __future__ import annotations

import contextlib
import json
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version
from pydantic import TypeAdapter, ValidationError

from ortstress.cases.graphs.files import read_model, stays_inside
from ortstress.config.scenarios import SCENARIOS
from ortstress.errors import SetupError
from ortstress.followup.bundle.manifest import FORMAT, MANIFEST, Manifest
from ortstress.followup.bundle.trust import ORT_PACKAGES, is_own, needs_trust
from ortstress.results.migrations import current_form
from ortstress.results.records import FINDINGS
from ortstress.wording import size
from ortstress.worker.values.feed_files import load_feed

#: Limits on what is unpacked. The first applies only to a stranger's bundle.
MAX_STRANGER_BYTES = 1 << 30
MAX_MEMBERS = 10_000
_MAX_MANIFEST_BYTES = 8 << 20
_MANIFEST = TypeAdapter(Manifest)
#: What zipfile, json and numpy raise on content that is not what it claims to be.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotADirectoryError, IsADirectoryError, FileExistsError),
    *(ValueError, KeyError, TypeError, AttributeError, RuntimeError, MemoryError, OverflowError),
)


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    #: Where it is unpacked.
    folder: Path
    trusted: bool

    def file(self, name: str) -> str:
        return str(self.folder / name)

    def require_calls(self, command: str) -> None:
        if self.manifest.loading_fails:
            raise SetupError(
                f"In {self.path} the model fails to load, and `{command}` needs one that runs. "
                "`ortstress bisect` may find a release that loads it."
            )

    def ort_requirements(self) -> list[str]:
        """The wheels that it was found with."""
        pinned = self.manifest.wheels()
        for requirement in pinned:
            package, _, version = requirement.partition("==")
            try:
                Version(version)
            except InvalidVersion:
                raise SetupError(f"{self.path} names no release of ORT. Choose one with --ort or --python.") from None
            if package not in ORT_PACKAGES and not self.trusted:
                raise SetupError(
                    f"{self.path} asks for the package {package!r}, which is not one of ORT's own. "
                    "Choose a runtime with --ort or --python, or add --trust if you trust its sender."
                )
        return pinned


@contextlib.contextmanager
def open_bundle(path: Path, *, trust: bool) -> Iterator[Bundle]:
    if not path.is_file() and not (path / MANIFEST).is_file():
        what = f"{path} is a folder without a {MANIFEST}" if path.is_dir() else f"There is no file {path}"
        raise SetupError(f"{what}. Give the zip that a run wrote, or the folder that it was unpacked into.")
    with tempfile.TemporaryDirectory(prefix="ortstress-bundle-", ignore_cleanup_errors=True) as temporary:
        trusted = trust or (path.is_file() and is_own(path))
        try:
            if path.is_file():
                bundle = _unpack(path, Path(temporary), trusted=trusted)
            else:
                _check_size(path, (path / MANIFEST).stat().st_size, _MAX_MANIFEST_BYTES, trusted=True)
                bundle = Bundle(
                    path.absolute(), _manifest(path, (path / MANIFEST).read_bytes()), path.absolute(), trusted
                )
            _check_contents(bundle)
        except _DAMAGE as error:
            raise SetupError(f"{path} is damaged, or no bundle ({error}). Ask for it again.") from None
        reason = (
            None if trusted else needs_trust(bundle.manifest, read_model(bundle.folder / bundle.manifest.model).model)
        )
        if reason:
            raise SetupError(
                f"{path} was not written by your own runs on this machine, and it holds {reason}. "
                "Add --trust if you trust its sender with your account."
            )
        yield bundle


def _size_limit(*, trusted: bool) -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free if trusted else MAX_STRANGER_BYTES


def _unpack(path: Path, folder: Path, *, trusted: bool) -> Bundle:
    limit = _size_limit(trusted=trusted)
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # As some Windows tools write them.
            if not stays_inside(member.filename):
                raise SetupError(f"{path} has the path {member.filename!r}, which leaves its folder. Do not use it.")
        if len(members) > MAX_MEMBERS:
            raise SetupError(f"{path} has {len(members):,} files, past the limit of {MAX_MEMBERS:,}. Do not use it.")
        _check_size(path, sum(member.file_size for member in members), limit, trusted=trusted)
        # Unzipping and zipping again puts everything into one folder.
        manifests = [member for member in members if Path(member.filename).name == MANIFEST]
        if not manifests:
            raise SetupError(f"{path} has no {MANIFEST}, so it is no bundle. Give the zip that a run wrote.")
        top = min(manifests, key=lambda member: len(member.filename))
        _check_size(path, top.file_size, _MAX_MANIFEST_BYTES, trusted=True)
        manifest = _manifest(path, archive.read(top))
        archive.extractall(folder, members)
    return Bundle(path, manifest, (folder / top.filename).parent, trusted)


def _check_contents(bundle: Bundle) -> None:
    path, manifest, trusted = bundle.path, bundle.manifest, bundle.trusted
    feeds = (*manifest.inputs, *manifest.invalid_inputs)
    for name in (manifest.model, *feeds, *manifest.custom_ops, *filter(None, [manifest.plugin_library])):
        file = bundle.folder / name
        if not (stays_inside(name) and file.is_file() and file.resolve().is_relative_to(bundle.folder.resolve())):
            raise SetupError(f"The manifest of {path} names {name!r}, which is not inside the bundle. Do not use it.")
    unpacked = 0
    for name in feeds:  # Each is a zip of its own.
        with zipfile.ZipFile(bundle.file(name)) as inner:
            unpacked += sum(member.file_size for member in inner.infolist())
        _check_size(path, unpacked, _size_limit(trusted=trusted), trusted=trusted)
        load_feed(bundle.file(name))


def _check_size(path: Path, unpacked: int, limit: int, *, trusted: bool) -> None:
    if unpacked > limit:
        remedy = "There is no room for it." if trusted else "Add --trust if you trust its sender."
        raise SetupError(
            f"{path} is too large: it unpacks to {size(unpacked)}, past the limit of {size(limit)}. {remedy}"
        )


def _manifest(path: Path, content: bytes) -> Manifest:
    document = json.loads(content, object_hook=current_form)
    written_in = document.get("format") if isinstance(document, dict) else None
    if isinstance(written_in, int) and written_in > FORMAT:
        raise SetupError(f"{path} is in a newer format, {written_in}; this release reads {FORMAT}. Upgrade ortstress.")
    try:
        manifest = _MANIFEST.validate_python(document)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise ValueError(f"{MANIFEST}, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if manifest.finding.name not in SCENARIOS and not manifest.loading_fails:
        raise SetupError(
            f"{path} uses the scenario {manifest.finding.name!r}, which is unknown here. Upgrade ortstress."
        )
    positions = range(len(manifest.inputs))
    has_finding = manifest.finding.failure and manifest.finding.verdict in FINDINGS
    has_inputs = manifest.values or manifest.loading_fails
    schedule = manifest.finding.schedule
    used = (*manifest.values, *manifest.shapes, *(schedule.inputs if schedule else ()))
    stops_fit = schedule is None or schedule.can_be_played
    if not (has_finding and has_inputs and stops_fit) or any(number not in positions for number in used):
        raise ValueError(f"{MANIFEST} contradicts itself")
    return manifest
