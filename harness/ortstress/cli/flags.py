"""Flags that several commands share."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

#: Exit statuses.
FINDING, SET_UP, INCONCLUSIVE, INTERRUPTED = 1, 2, 3, 130

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout, and nothing else there.")]
Ort = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC",
        help="Run this ORT, in a cached environment: 1.19.2, latest, onnxruntime-openvino==1.24.1, a wheel, "
        "or a C library or its build folder.",
    ),
]
Python = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Run ORT in this interpreter, which has numpy and onnxruntime.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go. [default: results]")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Seeds models, inputs and schedules. [default: a new one]")]
Threads = Annotated[
    int | None, typer.Option(metavar="N", help="Calling threads, 2 to 256. [default: 4 to 8, by cores]")
]
Op = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Every kernel of this operator: a name, DOMAIN::NAME or a glob; repeatable."),
]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N stable shards.")]
Inputs = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Samples: .npz, .npy, .json, test_data_set_*, a folder, or FILE.py:FUNCTION."),
]
Shape = Annotated[
    list[str] | None, typer.Option(metavar="INPUT=SIZES", help="An input's sizes, such as 'x=1..8,3,224,224'.")
]
CustomOps = Annotated[
    list[Path] | None,
    typer.Option(metavar="LIBRARY", help="Custom operators: a library, a module that ships one, or a Python file."),
]
Option = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="A SessionOptions attribute, or a config entry.")
]
EpOption = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of the provider.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
