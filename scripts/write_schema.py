"""Regenerate docs/result.schema.json after a change to the result's fields."""

import json
from pathlib import Path

from ortstress.results.store import result_schema

(Path(__file__).parents[1] / "docs" / "result.schema.json").write_text(json.dumps(result_schema(), indent=2) + "\n")
