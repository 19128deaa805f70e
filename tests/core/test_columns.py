import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ppjax.core import columns


@settings(max_examples=10)
@given(st.sets(st.integers(0, 15), min_size=1).map(sorted))
def test_narrowing_and_widening_are_indexing(chosen):
    x = np.arange(1.0, 17)
    assert np.array_equal(columns.narrow(x, chosen), x[chosen])
    assert np.array_equal(columns.widen(x[chosen], chosen, 16), x * np.isin(np.arange(16), chosen))
