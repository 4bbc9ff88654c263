"""Right answers for three tasks of ParallelBench (Kang et al., arXiv 2510.04767), made from its description."""

import json
from itertools import permutations
from string import ascii_uppercase, digits

import numpy as np

FIRST_NAMES = (
    *("James", "Mary", "Robert", "Linda", "Michael", "Susan", "David", "Karen", "Daniel", "Nancy", "Paul", "Laura"),
    *("Mark", "Emily", "George", "Sarah", "Kevin", "Anna", "Brian", "Helen", "Eric", "Julia", "Peter", "Alice"),
)
LAST_NAMES = (
    *("Smith", "Johnson", "Brown", "Jones", "Miller", "Davis", "Wilson", "Moore", "Taylor", "Thomas", "White"),
    *("Harris", "Martin", "Clark", "Lewis", "Walker", "Hall", "Allen", "Young", "King", "Wright", "Scott", "Green"),
)
SLOTS = {"shuffle": 32, "replace_random": 32, "latin_square": 64}


def latin_squares():
    squares = [()]
    for _ in range(4):
        squares = [
            (*square, row)
            for square in squares
            for row in permutations(range(4))
            if all(one != other for above in square for one, other in zip(above, row, strict=True))
        ]
    return squares


def answers_of(task, prompts):
    """For each prompt, a list of its right answers."""
    rng, squares = np.random.default_rng(0), latin_squares()
    for number in range(prompts):
        if task == "latin_square":
            symbols = rng.choice(list(ascii_uppercase if number % 2 else digits), 4, replace=False).tolist()
            yield ["\n".join(",".join(symbols[cell] for cell in row) for row in square) for square in squares]
            continue
        count = 3 + number % 4
        first, last = (rng.choice(names, count + 1, replace=False) for names in (FIRST_NAMES, LAST_NAMES))
        *names, new = (f"{one} {other}" for one, other in zip(first, last, strict=True))
        if task == "shuffle":
            yield [json.dumps(order) for order in permutations(names)][1:]
        else:
            yield [json.dumps([*names[:place], new, *names[place + 1 :]]) for place in range(count)]
