"""Large outputs reuse the memory of those that the caller has dropped, and of no others."""

import numpy as np

from graphs import session, single


def test_a_dropped_output_is_reused_even_by_one_that_has_grown():
    negating = session(single("Neg", np.zeros(1, np.float32))[0])
    address = negating.run(None, {"x0": np.zeros(100_000, np.float32)})[0].ctypes.data
    in_the_way = [np.ones(100_000, np.float32) for _ in range(4)]
    assert negating.run(None, {"x0": np.zeros(100_100, np.float32)})[0].ctypes.data == address
    assert address not in [array.ctypes.data for array in in_the_way]


def test_outputs_that_are_held_never_change_and_outlive_the_session():
    negating, held = session(single("Neg", np.zeros(1, np.float32))[0]), {}
    for step in range(40):
        (held[step],) = negating.run(None, {"x0": np.full(20_000 + 900 * (step % 7), step, np.float32)})
        held.pop(step - 3 if step % 2 else None, None)
    negating.close()
    assert all((values == -step).all() for step, values in held.items())
