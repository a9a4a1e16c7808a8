"""The ``ortstress`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

from __future__ import annotations

import importlib.metadata
import signal
import sys
from typing import Annotated

import typer

from ortstress.cli import advise, bundles, doctor, flags, listing, reports, run
from ortstress.errors import SetupError, UnsupportedError
from ortstress.wording import printable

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


def main() -> None:
    # CI systems stop a job with SIGTERM. It deserves the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ortstress")
    except SetupError as error:
        print(f"ortstress: {printable(str(error))}", file=sys.stderr)
        sys.exit(flags.SET_UP)
    except UnsupportedError as error:
        print(f"ortstress: unsupported: {printable(str(error))}", file=sys.stderr)
        sys.exit(flags.INCONCLUSIVE)
    except OSError as error:
        print(f"ortstress: {error}. Check the free space and permissions there.", file=sys.stderr)
        sys.exit(flags.SET_UP)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(flags.SET_UP)  # Python's own status, 1, would read as a finding.
