"""Paddle 2's static names against what Paddle 2.6.2 gave for the same text."""

import json
import re

import numpy as np
import paddle2_calls
import pytest

from opcompiler import paddle

RECORDED = json.loads(paddle2_calls.FILE.read_text("utf-8"))


@pytest.mark.parametrize("source", paddle2_calls.CALLS, ids=lambda source: source[:20])
def test_the_same_text_gives_what_it_does_in_paddle(source):
    results = zip(paddle2_calls.outcome(source), RECORDED[source], strict=True)
    for position, (ours, theirs) in enumerate(results):
        assert ours[:2] == theirs[:2], position
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-4, atol=1e-5, err_msg=str(position))


def test_every_function_is_called():
    called = set(re.findall(r"(\w+)\(", " ".join(paddle2_calls.CALLS)))
    assert {*paddle.tensor.__all__, *paddle.nn.functional.__all__} - called == {"clamp"}
    assert paddle.clamp is paddle.clip
