"""What a service that may form batches is allowed, where its model cannot be seen."""

import numpy as np
import pytest

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.subjects.code.answers import answer_of
from ortstress.worker.subjects.code.leeway import Leeway


def result(sample, **changed):
    rng = np.random.default_rng(sample)
    parts = {
        "row": rng.standard_normal(100_000),
        "id": 1e9 + sample,
        "label": 100_000 + sample,
        "pair": [sample / 3, 1e9],
    }
    return answer_of({**parts, **{name: change(parts[name]) for name, change in changed.items()}}, ())


@pytest.mark.parametrize(
    ("changed", "outcome"),
    [
        ({"row": lambda row: row * (1 + 1e-6)}, "rounding"),
        ({"row": lambda row: row * 1.05}, "doubt"),
        ({"row": lambda row: np.r_[row[0] + 0.01, row[1:]]}, "doubt"),
        ({"row": lambda row: row[::-1]}, "wrong"),
        ({"row": lambda row: row * np.nan}, "wrong"),
        ({"id": lambda number: number + 1}, "wrong"),
        ({"label": lambda number: number + 1}, "wrong"),
        ({"pair": lambda pair: [2 / 3, pair[1]]}, "wrong"),
    ],
)
def test_only_rounding_leaves_the_way_to_clean_open(changed, outcome):
    notebook, right, seen = Notebook(), [result(sample) for sample in range(4)], result(1, **changed)
    wrong = [path for path in seen if seen[path].tobytes() != right[1][path].tobytes()]
    leeway = Leeway(notebook, lambda: None, right, is_out_of_sight=True)
    is_excused = leeway.excuses(right[1], seen, wrong, on_a_device=False)
    assert outcome == ("wrong" if not is_excused else "doubt" if notebook.near_miss else "rounding")
