"""The gates of workflow.yml as tests, for a repository that runs pytest."""

import neurogauge as ng


def load():
    return ng.load_network("model.py:build", "weights.pt")


def test_it_is_accurate_and_the_suite_exercises_it(neurogauge):
    gates = "accuracy=95%", "recall=80%", "kmnc@10=50%"
    neurogauge.assert_coverage(load(), "images/test", *gates, train="images/train")


def test_no_saved_failure_returns(neurogauge):
    neurogauge.assert_replay(load(), "tests/corpus", baseline="tests/baseline.json")
