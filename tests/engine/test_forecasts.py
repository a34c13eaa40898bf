import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from streamer.engine.forecasts import NONE, likeliest

CHANCES = st.sampled_from([0.0, 0.25, 1.0]) | st.floats(0, 1, width=32)


@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=CHANCES),
    st.integers(1, 14),
)
def test_the_likeliest_are_those_of_a_stable_sort_less_the_impossible(chances, count):
    codes, best = likeliest(chances, count)
    for row, own_codes, own_best in zip(chances, codes.tolist(), best.tolist(), strict=True):
        order = [code for code in np.argsort(-row, kind="stable")[:count] if row[code] > 0]
        assert own_codes == order + [NONE] * (count - len(order))
        assert own_best == row[order].tolist() + [0] * (count - len(order))
