"""The known-findings file, which people edit."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from filelock import FileLock
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ortstress.config.providers import PROVIDERS, find_provider
from ortstress.config.settings import Names
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.evidence import Symptom
from ortstress.results.records import CaseResult, ScenarioResult
from ortstress.results.store import replacing
from ortstress.runtime.interpreters import cache_folder
from ortstress.wording import printable

KNOWN_FILE = Path("results/known-findings.toml")
ANY_OPERATOR = "*"
#: Assumed for an entry that gives no rate: low, so that "possibly fixed" takes many calls.
_UNKNOWN_RATE = 1e-4


def _specifier(text: str) -> SpecifierSet:
    text = text.strip()
    try:
        if text:
            return SpecifierSet(f"=={text}" if text[0].isdigit() else text)
    except InvalidSpecifier:
        pass
    raise ValueError('give a version such as "1.19.2" or a range such as ">=1.18,<1.20"; several go in a list')


def _checked_releases(value: object) -> object:
    texts = value if isinstance(value, list | tuple) else [value]
    for text in texts:
        if not isinstance(text, str):
            raise ValueError("put the version in quotes, as 1.20 and 1.2 are the same number")
        _specifier(text)
    return texts


def _short_name(ep: str) -> str:
    try:
        provider = find_provider(ep)
    except SetupError:
        raise ValueError(f"give the provider as the report names it, such as {', '.join(PROVIDERS)}") from None
    return provider.name if provider.ort_name or provider.plugin_library else ep  # A plugin's name keeps its case.


def _web_address(link: str) -> str:
    if link and not re.fullmatch(r"https?://\S+", link):
        raise ValueError("give an address that starts with https://")
    return link


class Known(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    ep: Annotated[str, AfterValidator(_short_name)]
    #: The model's name where no operator was singled out.
    operator: Annotated[str, Field(min_length=1)]
    symptom: Symptom
    releases: Annotated[tuple[str, ...], BeforeValidator(_checked_releases), Field(min_length=1)]
    link: Annotated[str, AfterValidator(_web_address)] = ""
    #: Where it was seen, and how rarely. A clean case names no operator, so only these can show it fixed.
    models: Names = ()
    scenarios: Names = ()
    rate: float = Field(_UNKNOWN_RATE, gt=0, le=1)

    def affects(self, ep: str, release: str) -> bool:
        try:
            version = Version(release)
        except InvalidVersion:
            return False
        return ep == self.ep and any(_specifier(text).contains(version, prereleases=True) for text in self.releases)

    def explains(self, case: CaseResult, failed: ScenarioResult) -> bool:
        if symptom_of(failed) != self.symptom:
            return False
        if self.operator == ANY_OPERATOR:
            return not self.scenarios or failed.name in self.scenarios
        names = [printable(name).strip() for name in (case.operator, case.name) if name]
        return self.operator in names or (case.operator is None and self.names(case))

    def names(self, case: CaseResult) -> bool:
        """Names are listed in printable form, as TOML cannot hold every file name."""
        return printable(case.name).strip() in (self.models or (self.operator,))


def symptom_of(failed: ScenarioResult) -> Symptom:
    return failed.failure.symptom if failed.failure else failed.symptom or "error"


def read_known(file: Path | None) -> list[Known]:
    """None stands for the usual file, which need not exist."""
    if file is None and not KNOWN_FILE.exists():
        return []
    return _parse(_text_of(file or KNOWN_FILE), file or KNOWN_FILE)


def check_known(fields: Mapping[str, Any], source: str) -> Known:
    try:
        return Known.model_validate(fields)
    except ValidationError as invalid:
        # A misspelt key also leaves another missing, and is the one to name.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        keys = Known.model_fields
        raise SetupError(f"{source}there is no key {key}.{did_you_mean(key, keys)} The keys are: {', '.join(keys)}.")
    if error["type"] == "missing":
        raise SetupError(f"{source}{key} is missing. Every finding needs ep, operator, symptom and releases.")
    complaint = error["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    raise SetupError(f"{source}{key} {error['input']!r}: {complaint}.")


def add_known(file: Path, findings: Sequence[Known]) -> None:
    """Appended as text, so that comments and order survive."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "locks" / "known-findings.lock"):
        parts = [_text_of(file).rstrip()] if file.exists() else []
        parts += [f"[[finding]]\n{tomli_w.dumps(one.model_dump()).rstrip()}" for one in findings]
        text = "\n\n".join(filter(None, parts)) + "\n"
        _parse(text, file)
        with replacing(file) as partial:
            partial.write_text(text, encoding="utf-8")


def _text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}. Give --known the known-findings file.") from None
    except UnicodeDecodeError as error:
        raise SetupError(f"Cannot read {file}: {error}. Save it as UTF-8.") from None


def _parse(text: str, file: Path) -> list[Known]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    tables = document.pop("finding", [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        stray = f" ({next(iter(document))} is outside one)" if document else ""
        raise SetupError(f"{file}: start each entry with the line [[finding]]{stray}.")
    return [check_known(table, f"{file}, finding {number}: ") for number, table in enumerate(tables, 1)]
