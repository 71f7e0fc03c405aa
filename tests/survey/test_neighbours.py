import weakref
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from mmrtad.survey.neighbours import WINDOW, labelled_series, series_of, windows


@given(st.integers(0, 80))
def test_windows_hold_the_near_items_nearest_first(count):
    def near(i):
        others = (j for j in range(count) if 0 < abs(i - j) <= WINDOW)
        return sorted(others, key=lambda j: abs(i - j))

    assert list(windows(range(count))) == [(i, near(i)) for i in range(count)]


def test_memory_does_not_grow_with_the_series():
    class Item:
        pass

    alive = weakref.WeakSet()
    items = ((alive.add(item := Item()), item)[1] for _ in range(300))
    assert max(len(alive) for _ in windows(items)) <= 2 * WINDOW + 2


def test_a_series_is_a_folder_in_the_cameras_order():
    names = ["a/img_10.jpg", "a/b/1.jpg", "a/IMG_9.jpg", "a/z.jpg", "top.jpg"]
    expected = [["top.jpg"], ["a/IMG_9.jpg", "a/img_10.jpg", "a/z.jpg"], ["a/b/1.jpg"]]
    assert list(series_of(names)) == expected


def test_labels_order_files_whose_names_say_nothing():
    rows = [("0f", "x", 2), ("3a", "y", 1), ("9c", "x", 1), ("d1", "y", 0), ("e5", None, None)]
    images = [
        SimpleNamespace(original=None, path=f"all/{name}.jpg", sequence=s, frame=f)
        for name, s, f in rows
    ]
    assert labelled_series(images) == [[2, 0, 3, 1, 4]]
