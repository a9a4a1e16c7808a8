"""The ``ortstress`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

from __future__ import annotations

import importlib.metadata
import io
import signal
import sys
import tempfile
import time
from typing import Annotated

import typer

from ortstress.cli import advise, bundles, doctor, flags, listing, reports, run
from ortstress.errors import SetupError, UnsupportedError
from ortstress.wording import printable

_CLEAN_UP_SECONDS = 10

app = typer.Typer(
    help="Find out whether threads can really share an ONNX Runtime session.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ortstress {importlib.metadata.version('ortstress')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command("run")(run.run)
app.command("list")(listing.list_)
app.command("doctor")(doctor.doctor)
app.command("advise")(advise.advise)
for command in (bundles.replay, bundles.shrink, bundles.workarounds, bundles.bisect):
    app.command()(command)
app.command("report")(reports.report)
app.command("known")(reports.known)
app.command("nightly")(reports.nightly)


_interruptions: list[float] = []


def _interrupt(*_: object) -> None:
    """A second Ctrl-C must not break off the clean-up, unless that is stuck."""
    if not _interruptions or time.monotonic() - _interruptions[-1] > _CLEAN_UP_SECONDS:
        _interruptions.append(time.monotonic())
        raise KeyboardInterrupt


def main() -> None:
    # CI systems stop a job with SIGTERM, and a closed terminal sends SIGHUP. Both deserve the clean-up of Ctrl-C.
    for number in filter(None, (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP"))):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ortstress")
    except SetupError as error:
        print(f"ortstress: {printable(str(error))}", file=sys.stderr)
        sys.exit(flags.SET_UP)
    except UnsupportedError as error:
        print(f"ortstress: unsupported: {printable(str(error))}", file=sys.stderr)
        sys.exit(flags.INCONCLUSIVE)
    except OSError as error:
        where = "" if error.filename else f" under {tempfile.gettempdir()}, which TMPDIR moves"
        print(printable(f"ortstress: {error}{where}. Check the free space and permissions there."), file=sys.stderr)
        sys.exit(flags.SET_UP)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(flags.SET_UP)  # Python's own status, 1, would read as a finding.
