import pandas as pd
import pytest

from hornbeam import formats
from tests.support.files import SALES
from tests.support.fitting import assert_same_trees


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_model_and_the_scores_are_those_from_memory(hornbeam, tmp_path, has_gaps):
    frame = pd.concat([pd.read_csv(SALES)] * 3, ignore_index=True)
    frame["revenue"] = frame["revenue"].where((frame.index % 7 > 0) | (not has_gaps))
    frame.assign(big=2**60 + frame.index % 5).to_csv("sales.csv", index=False)
    (tmp_path / "cache").mkdir()
    common = ("train", "sales.csv", "--target", "revenue", "--id", "receipt", "--json")
    common += ("--rounds", 5, "--subsample", 0.5)
    expected = hornbeam(*common, "-o", "whole.hornbeam").json
    found = hornbeam(*common, "--external-memory", "--cache", "cache", "--memory-budget", 1).json
    assert (found["scores"], found["columns"]) == (expected["scores"], expected["columns"])
    one, other = formats.load("whole.hornbeam"), formats.load("sales.hornbeam")
    assert one.schema == other.schema
    assert_same_trees(one, other)
    assert not list((tmp_path / "cache").iterdir())


def test_options_that_do_not_apply(hornbeam, tmp_path):
    (tmp_path / "data.svm").write_text("1 1:2\n0 2:1\n")
    assert "not LIBSVM" in hornbeam("train", "data.svm", "--external-memory").err
    assert "go with --external-memory" in hornbeam("train", "data.svm", "--cache", ".").err
    failed = hornbeam("train", SALES, "--target", "revenue", "--external-memory", "--cache", "a/b")
    assert "does not exist" in failed.err
