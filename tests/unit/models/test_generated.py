import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from ortstress_models import operators, select
from ortstress_models.generated.lowering import lower
from ortstress_models.generated.programs import draw_program
from unit.models import numpy_references
from unit.models.model_checks import assert_close, feed, fingerprint, open_session


@pytest.mark.parametrize("seed", range(25))
def test_every_program_is_valid_sensitive_and_right(seed):
    built = lower(draw_program(np.random.default_rng(seed)), "generated", 0)
    onnx.checker.check_model(built.model, full_check=True)
    session, inputs = open_session(built.model), feed(built, 0, 0)
    outputs = session.run(None, inputs)
    assert fingerprint(outputs) != fingerprint(session.run(None, feed(built, 1, 0)))
    assert_close(outputs, ReferenceEvaluator(built.model, new_ops=numpy_references.OPERATORS).run(None, inputs), 1e-3)


def test_the_number_and_the_seed_replay_a_graph_in_another_process():
    script = """
import sys
sys.modules["hypothesis"] = None  # Some of its releases never finish a draw from given bytes.
import ortstress_models
sys.stdout.buffer.write(ortstress_models.select("random-123")[0].build(7).model.SerializeToString())
"""
    replayed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert onnx.load_from_string(replayed) == select("random-123")[0].build(7).model


def test_graphs_differ_by_number_and_by_seed_and_have_subgraphs():
    models = [entry.build(seed).model for entry in select("random-*") for seed in (0, 1)]
    assert len({tuple(node.op_type for node in model.graph.node) for model in models}) == len(models)
    assert {("", "If"), ("", "Loop")} <= set().union(*map(operators, models))
