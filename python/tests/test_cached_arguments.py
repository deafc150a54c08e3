"""Data frames and JAX's devices as arguments of a cached function."""

import jax
import numpy as np
import pandas as pd

import kilncache


def describe(value):
    return repr(value).encode()


def builds(tmp_path, values):
    cached = kilncache.cached(store=tmp_path)(describe)
    assert [cached(each) for each in values] == [*map(describe, values)]
    return cached.cache.stats().builds


def test_equal_frames_share_an_entry_however_they_were_made(tmp_path):
    direct = pd.DataFrame({"x": [1, 2], "y": [3, 4], "name": ["a", "b"]})
    by_columns = pd.DataFrame({"x": [1, 2]}).assign(y=np.array([4, 0, 3])[::-2], name=["a", "b"])
    derived = pd.concat([direct, direct]).drop_duplicates(ignore_index=True)
    assert builds(tmp_path, [direct, by_columns, derived, direct.copy()]) == 1


def test_frames_that_differ_in_anything_do_not(tmp_path):
    frame, noted = (pd.DataFrame({"x": [1.0, 0.0], "y": [3, 4]}) for _ in range(2))
    noted.attrs["unit"] = "m"
    others = [
        noted,
        frame.assign(x=[1.0, -0.0]),
        frame.rename(columns={"y": "z"}),
        frame.rename_axis("row"),
        frame.set_axis([0, 1]),
        frame.set_axis(pd.date_range("2026-01-01", periods=2)),
        frame[["y", "x"]],
        *(frame.astype({"y": kind}) for kind in ("int32", "Int64", "category", object, "str")),
        frame["x"],
        frame["x"].rename("other"),
    ]
    assert builds(tmp_path, [frame, *others]) == 1 + len(others)


def test_a_frame_that_is_changed_in_place_misses(tmp_path):
    frame = pd.DataFrame({"x": [1, 2]})
    total = kilncache.cached(store=tmp_path)(lambda: str(frame["x"].sum()))
    assert total() == "3"
    frame.loc[0, "x"] = 5
    assert total() == "7"


def test_a_device_is_an_argument_that_another_cache_finds(tmp_path):
    assert [builds(tmp_path, jax.devices("cpu")[:1]) for _ in range(2)] == [1, 0]
