import numpy as np

from dynsys.engine.tracing.layout import Call, Layout, State

LAYOUT = Layout(
    (State("x", (3,)), State("d", ()), State("frame", (2, 3))),
    (Call("gradient", 3), Call("mark", 1), Call("gradient", 3)),
)


def test_states_calls_and_t_fill_the_inputs_in_order():
    spans = [*map(LAYOUT.entries, LAYOUT.names), *LAYOUT.spans(), [LAYOUT.t]]
    assert [k for span in spans for k in span] == list(range(18)) == list(range(LAYOUT.inputs))
    assert LAYOUT.positions("mark") == {13} and LAYOUT.owners == [0, 0, 0, 1, 2, 2, 2, 2, 2, 2]


def test_splitting_undoes_joining():
    inputs = LAYOUT.split(Layout.join(range(10), "t", "abcdefg"))
    assert inputs == (list(range(10)), list("abcdefg"), "t")
    x, d, frame = LAYOUT.parts(np.arange(10))
    assert (x.tolist(), d, frame.tolist()) == ([0, 1, 2], 3, [[4, 5, 6], [7, 8, 9]])
