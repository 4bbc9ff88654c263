"""How each benchmark puts a task to a model, and what program the answer makes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from unmasklab.core.errors import InputError
from unmasklab.harness.humaneval.tasks import Task
from unmasklab.pretrained.prompts import Prompt, chat, completion, lay_out
from unmasklab.pretrained.text import Codec

FENCE = "```"
REQUEST = "Write a solution to this task, as Python code in a fenced block:\n\n{fence}python\n{prompt}\n{fence}"
FEWEST_REFILLED, MOST_REFILLED = 8, 16


@dataclass(frozen=True)
class Benchmark:
    pose: Callable[[Codec, Task, int, np.random.Generator], Prompt]
    #: The program, from what the prompt reads back as.
    program: Callable[[Task, str], str]
    #: Whether the model writes on past the solution, so that EvalPlus must sanitise it.
    open_ended: bool


def _pose_from_scratch(codec: Codec, task: Task, slots: int, _: np.random.Generator) -> Prompt:
    if not codec.has_chat:
        return completion(codec, task["prompt"], slots)
    request = REQUEST.format(fence=FENCE, prompt=task["prompt"].strip())
    return chat(codec, request, slots, reply=f"{FENCE}python\n{task['prompt']}")


def _pose_refill(codec: Codec, task: Task, _: int, rng: np.random.Generator) -> Prompt:
    program = task["prompt"] + task["canonical_solution"]
    tokens = codec.encode(program)
    shared = zip(tokens, codec.encode(task["prompt"]), strict=False)
    first = len(list(takewhile(lambda pair: pair[0] == pair[1], shared)))
    slots = min(int(rng.integers(FEWEST_REFILLED, MOST_REFILLED + 1)), len(tokens) - first)
    # A span whose edge splits a character could never be refilled.
    for start in rng.permutation(np.arange(first, len(tokens) - slots + 1)):
        before, span, after = tokens[:start], tokens[start : start + slots], tokens[start + slots :]
        around = [codec.decode(before), codec.decode(after, after=span)]
        if codec.decode(span, after=before).join(around) == program:
            return lay_out(codec, [codec.opening + before, after + codec.closing], slots, around)
    raise InputError("this model's tokenizer does not keep the program's text; choose a model for code")


BENCHMARKS = {
    "humaneval": Benchmark(_pose_from_scratch, lambda task, text: task["prompt"] + text.partition(FENCE)[0], True),
    "humaneval-refill": Benchmark(_pose_refill, lambda _, text: text, False),
}
