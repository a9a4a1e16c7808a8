"""From folders of results to the report's files."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from pathlib import Path

from ortstress.errors import SetupError
from ortstress.report.compare import compare
from ortstress.report.gather import gather
from ortstress.report.junit import render_junit
from ortstress.report.known import Known
from ortstress.report.markdown import render_markdown
from ortstress.report.model import Report
from ortstress.report.page import render_page
from ortstress.results.audience import is_private
from ortstress.results.store import replacing


def build_report(
    folders: Sequence[Path], known: Sequence[Known], *, since: Sequence[Path] = (), expected: Sequence[str] = ()
) -> Report:
    # When every cell is missing, so is their folder, and the report must say so.
    present = [folder for folder in folders if not expected or folder.exists()]
    # A large night is a million objects and no cycle. Searching them for one doubles the time.
    gc.disable()
    try:
        earlier = gather(since)
        # The earlier run may lie within results/ too.
        tonight = gather(present, leaving_out=earlier.runs)
        gc.freeze()
    finally:
        gc.enable()
    if not (tonight.runs or tonight.damaged or expected):
        where = ", ".join(map(str, folders))
        raise SetupError(f"There is no result under {where}. `ortstress run` writes one; or name its --out folder.")
    return compare(tonight, known, earlier, expected)


def write_report(report: Report, folder: Path) -> dict[str, Path]:
    files = {"html": folder / "report.html", "markdown": folder / "report.md", "junit": folder / "junit.xml"}
    texts = {"html": render_page(report, folder), "markdown": render_markdown(report), "junit": render_junit(report)}
    private = any(is_private(run.file) for run in report.runs)
    for kind, file in files.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(file, private=private) as partial:
                partial.write_text(texts[kind], encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise SetupError(f"Cannot write {file}: {error.strerror}. Give --out another folder.") from None
    return files
