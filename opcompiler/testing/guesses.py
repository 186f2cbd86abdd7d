"""What an input is for, as far as its name and values tell. It is used where nobody has said."""

import re

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.blame.graph import is_float
from opcompiler.testing.sequences import Arrays

_TARGETS = """
    label target tgt true truth gt teacher onehot mask padding valid rel relevance reward advantage
    return old ref reference
"""
_PREDICTIONS = "pred prediction predicted hat logit score student output"


def says(name: str, words: str) -> bool:
    """Whether a name such as `targetLabels_2` has one of these words, or its plural."""
    own = {x.lower() for x in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    return any(word in own or f"{word}s" in own for word in words.split())


def is_named_as_a_target(name: str) -> bool:
    return says(name, _TARGETS) or bool(re.search(r"(^|\.|\[')[yt]('\])?$", name))


def is_named_as_a_parameter(name: str) -> bool:
    """As a leaf of a pytree such as `params` is."""
    key, *path = re.split(r"[.\[]", name)
    return bool(path) and says(key, "param parameter theta weight state model net variable")


def is_whole(x: HostArray) -> bool:
    return not is_float(x) or bool((x == np.round(x)).all())


def is_binary(x: HostArray) -> bool:
    return bool(((x == 0) | (x == 1)).all())


def likely_learners(floats: Arrays) -> list[str]:
    """The inputs that do not look like targets or weights. There is always one."""
    names = []
    for name, x in floats.items():
        if is_named_as_a_parameter(name) or (says(name, _PREDICTIONS) and not says(name, _TARGETS)):
            names.append(name)
        elif is_named_as_a_target(name) or (says(name, "weight") and x.min(initial=0) >= 0):
            continue
        elif not (is_whole(x) and x.any() and (names or is_binary(np.abs(x)))):
            names.append(name)
    return names or list(floats)[:1]
