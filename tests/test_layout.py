import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datasource.layout import Bounds, groups

COUNTS = st.lists(st.sampled_from([0, 1, 7, 300, 300, 300, 1000]), min_size=1, max_size=12)


@given(COUNTS)
def test_every_way_to_find_a_run_agrees(counts):
    bounds, expected = (
        pickle.loads(pickle.dumps(Bounds(counts))),
        np.repeat(range(len(counts)), counts),
    )
    index = np.arange(bounds.size)
    assert (bounds.find(index) == expected).all()
    assert bounds.find(index[::99]).tolist() == list(map(bounds.find_one, index[::99]))
    assert (bounds.find(index[::99]) == expected[::99]).all()


@given(st.lists(st.one_of(st.integers(0, 3), st.integers(0, 70_000))))
def test_groups_lists_each_labels_places(labels):
    found = {label: places.tolist() for label, places in groups(np.array(labels, np.int64))}
    assert found == {own: [n for n, label in enumerate(labels) if label == own] for own in labels}
