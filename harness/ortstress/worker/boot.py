"""The script that a worker's interpreter starts with."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # Import the package by location: its parent folder may hold a numpy or an ORT that is not this interpreter's.
    spec = importlib.util.spec_from_file_location("ortstress", here.parent / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["ortstress"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ortstress"])  # The user's code may import from it.

    from ortstress.worker.preloading import restart_if_needed

    restart_if_needed()

    from ortstress.worker.serve import serve

    serve(Path(sys.argv[1]))
