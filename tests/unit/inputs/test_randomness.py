from ortstress.cases.graphs.randomness import find_randomness
from real_models.miniatures import build


def test_only_values_that_cover_more_nodes_are_exposed():
    graph = """g (float[n] x) => (float[n] y, float[n] plain) {
        early = Relu(x)
        late = Tanh(early)
        plain = Neg(x)
        noise = RandomNormalLike(x)
        y = Sum(early, late, plain, noise) }"""
    found = find_randomness(build(graph, {}))
    assert (found.outputs, found.frontier, found.nodes) == (("y",), ("late",), 2)


def test_dropout_is_random_only_in_training_mode():
    graph = """g (float[n] x) => (float[n] y) {{
        training = Constant <value = bool {{{}}}> ()
        y = Dropout(x, , training) }}"""
    assert [find_randomness(build(graph.format(mode), {})).outputs for mode in (0, 1)] == [(), ("y",)]
