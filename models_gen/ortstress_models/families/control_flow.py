"""Loop, If and Scan. All calls share a subgraph's session state and its cached plan of feeds and fetches."""

from __future__ import annotations

import numpy as np
import onnx

from ortstress_models.dims import growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import integers

family = Family()

_WIDTH = 64


def _layer(g: Graph, x: str, activation: str = "Tanh") -> str:
    return g.op(activation, g.op("MatMul", x, g.matrix(_WIDTH, _WIDTH)))


def _branch(g: Graph, x: str, activation: str) -> onnx.GraphProto:
    branch = g.subgraph()
    branch.output(_layer(branch, _layer(branch, x), activation), 2)
    return branch.proto()


def _data_dependent_if(g: Graph, x: str) -> str:
    first = g.op("Gather", g.op("Reshape", x, g.ints([-1])), g.ints(0))
    positive = g.op("Greater", first, g.constant(0))
    return g.op("If", positive, then_branch=_branch(g, x, "Sigmoid"), else_branch=_branch(g, x, "Tanh"))


@family.add("control-loop", "A Loop with carried state, a stacked output and a trip count per call", core=True)
@family.add("control-loop-if", "A Loop whose body branches on the data", branching=True)
def loop(g: Graph, branching: bool = False) -> None:
    g.subject = ["Loop"]
    x = g.input("x", [growing("rows", 96), _WIDTH])
    trips = g.input("trips", [], integers(5, 9), np.int64)

    body = g.subgraph()
    body.parameter(0, np.int64)
    body.output(body.op("Identity", body.parameter(0, np.bool_)), 0, np.bool_)
    state = body.parameter(2)
    state = body.op("Add", x, _data_dependent_if(body, state) if branching else _layer(body, state))
    body.output(state, 2)
    body.output(body.op("ReduceMax", state, axes=[1], keepdims=0), 1)

    y, trace = g.multi("Loop", 2, trips, g.constant(True, np.bool_), x, body=body.proto())
    g.output(y, 2, name="y")
    g.output(trace, 2, name="trace")


@family.add("control-if", "An If whose branch depends on the data, so callers take different ones", core=True)
def branch(g: Graph) -> None:
    g.subject = ["If"]
    g.output(_data_dependent_if(g, g.input("x", [growing("rows", 384), _WIDTH])), 2, name="y")


@family.add("control-scan", "A Scan with state over a free number of steps", core=True)
def scan(g: Graph) -> None:
    g.subject = ["Scan"]
    rows = growing("rows", 64, 384)
    x, start = g.input("x", [stepping("steps", 5), rows, _WIDTH]), g.input("start", [rows, _WIDTH])

    body = g.subgraph()
    state, step = body.parameter(2), body.parameter(2)
    state = body.op("Add", step, _layer(body, state))
    body.output(state, 2)
    body.output(body.op("Neg", state), 2)

    last, y = g.multi("Scan", 2, start, x, num_scan_inputs=1, body=body.proto())
    g.output(y, 3, name="y")
    g.output(last, 2, name="last_state")
