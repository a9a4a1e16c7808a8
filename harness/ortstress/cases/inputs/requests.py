"""A web service's samples from JSON: a list of requests, one request, or one after another as in JSON Lines."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ortstress.cases.inputs.readers import natural_order
from ortstress.errors import SetupError

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FORM = 'Write a list of requests, such as [{"method": "POST", "url": "/predict", "json": [1, 2]}].'
_SPACE = re.compile(r"\s*")


def read_requests(path: Path) -> list[Any]:
    files = [path]
    if path.is_dir():
        files = [one for one in path.iterdir() if one.suffix.lower() in _SUFFIXES and not one.name.startswith(".")]
    requests = [request for file in sorted(files, key=natural_order) for request in _in_file(file)]
    if not requests:
        raise SetupError(f"--inputs {path} holds no request. {_FORM}")
    return requests


def _in_file(file: Path) -> list[Any]:
    """No error quotes the file, whose headers may hold secrets."""
    try:
        content = file.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise SetupError(f"Cannot read --inputs {file}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise SetupError(f"--inputs {file} is not text in UTF-8. {_FORM} Save it as UTF-8.") from None
    requests, position = [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = json.JSONDecoder().raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise SetupError(f"--inputs {file} is not JSON at {place}: {error.msg}. {_FORM}") from None
        requests += value if isinstance(value, list) else [value]
    return requests
