"""Walks up and down that end at their start, and never go below it."""

from walk_limits import HIGHEST

import unmasklab as ul


def step(height, move):
    height += 1 if move == "u" else -1
    return height if 0 <= height <= HIGHEST else None


walks = ul.Automaton(alphabet="du", start=0, step=step, accepts=lambda height: height == 0)
