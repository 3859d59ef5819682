from unittest import mock

from hypothesis import given, settings, strategies as st

from framesift.schemas.io import Shelf, in_order, shelves


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "\udcff"]), st.integers()), max_size=30))
def test_a_shelf_is_a_list_and_sorts_like_one(items):
    with mock.patch.multiple(shelves, BLOCK=3, RUN=7):
        shelf = Shelf(items)
        assert (len(shelf), list(shelf), list(shelf)) == (len(items), items, items)
        assert list(in_order(shelf, lambda item: item[0])) == sorted(items, key=lambda item: item[0])
