"""A weight, as users write it."""

import re
from math import inf

from unmasklab.core.errors import InputError


def read_weight(text: object, where: str) -> float:
    try:
        weight = float(str(text))
    except ValueError:
        weight = -1.0
    if not 0 <= weight < inf:
        raise InputError(f"{where}: the weight is {text!r}, but must be a finite number that is not negative")
    if weight == 0 and re.search("[1-9]", str(text).lower().partition("e")[0]):
        raise InputError(f"{where}: the weight {text} is too small for a float; scale the weights up")
    return weight
