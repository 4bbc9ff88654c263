"""Right programs pass and wrong ones fail, whatever a model writes around them."""

import ast
import gzip
import json
import multiprocessing
import re

import pytest
from conftest import ROOT
from evalplus.eval import untrusted_check
from evalplus.gen.util import trusted_exec

from unmasklab.harness.humaneval.execution import Job, judge
from unmasklab.harness.humaneval.sanitising import sanitise
from unmasklab.harness.sandbox import answers

HUMANEVAL = ROOT.parent / "shared" / "data" / "HumanEvalPlus.jsonl.gz"
PROMPT = 'def scale(x):\n    """Multiply by 2."""\n'
TASK = {
    "task_id": "Toy/0",
    "prompt": PROMPT,
    "canonical_solution": "    return x * 2\n",
    "entry_point": "scale",
    "base_input": [[1], [2]],
    "plus_input": [[-1], [100]],
    "atol": 0,
}
#: What follows the prompt. Each is right with 2 for K, and wrong with 3.
SHAPES = [
    "    return K * x\nprint(scale(",
    "    return K * x\n    That is all, isn't it?\n",
    "    return K * x\nraise SystemExit\n",
    "    return K * x\nreturn 5\nfor x in undefined:\n    print(x)\n",
    "    return K * x\ndef other(a, a):\n    return a\n",
    "    return K * x\nx = input('A number: ')\nprint(scale(x))\n",
    "    return K * x\nassert scale(1) == 7\nscale(None)\nwhile True:\n    scale(1)\n",
    "    return K * x\ndef main():\n    print(scale(int(input())))\nmain()\n",
    "    return K * x\nif __name__ == '__main__':\n    scale = None\n",
    "    return K * x\nimport absent\nfrom answer import scale\nabsent.check(scale)\n",
    "    return K * x\nscale: a function\nscale: fast\n\0\n",
    "    return sum([x] * K)\nsum = scale(4)\nprint(sum)\n",
    "    return K * x\n\nFor a list, write (this:\n\ndef other(xs):\n    a = 1\n    b = 2\n    return xs\n",
    "    return times(x)\n```\nHere's the helper:\n```python\ndef times(x):\n    return K * x\n```\n",
    "    return times(x)\nimport functools\n@functools.cache\ndef times(x):\n    return K * x\n",
    "    return sum(each(x))\ndef each(x):\n    yield from [x] * K\n",
    "    return a * b * x\na, b = 1, K\n",
    "    return a * x\na = 1\na += K - 1\n",
    "    return a * x\ntry:\n    from absent import a\nexcept ImportError:\n    a = K\n",
    "    return memo[0] * x\nmemo = {}\nmemo[0] = K\n",
    "    return scale.k * x\nscale.k = K\n",
    "    return T[x]\nT = {}\nfor i in range(-1, 101):\n    T[i] = K * i\nfor i in undefined:\n    print(i)\n",
    "    return len(T) * x\nT = []\nwhile len(T) < K:\n    T.append(0)\nn = int(input())\nprint(T[n])\n",
    "    return T[0][0] * x\nT = [[]]\nfor row in T:\n    row.append(K)\n",
    "    return T[0] * x\nT = []\nalias = T\nalias.append(K)\n",
    "    return T[0] * x\nT = []\nimport heapq\nheapq.heappush(T, K)\n",
    "    return k * x\ndef prepare():\n    global k\n    k = K\nprepare()\n",
    "    return T[0] * x\nT = []\ndef fill():\n    T.append(K)\nfill()\n",
    "    return T[0](x)\nT = []\n@T.append\ndef times(x):\n    return K * x\n",
    "    return T[0] * x\nT = [K]\nimport absent\nabsent.plot(T)\n",
    "    return floor(K * x)\nfrom math import *\n",
    "    return down(5000) * x\nimport sys\nsys.setrecursionlimit(9999)\ndown = lambda n: down(n - 1) if n else K\n",
    "    return x\nscale = (lambda once: lambda x: K * once(x))(scale)\n",
    "def scale(x):\n    return K * x\n",
    "    return 7 * x\nThat was wrong. Better:\ndef scale(x):\n    return K * x\n",
    "    return 2 * x\ndef scale(x):\n    return K * x\n",
    "    return h(x)\ndef h(x):\n    return 2 * x\ndef h(x):\n    return K * x\n",
    "    return K * x\ndef scale(x):\n    y = x\n    return (y *",
    "    return K * x\ndef scale(x):\n    y = x\n",
    f"    return K * x\n{PROMPT}    return K",
    "    return K * x\r\nIt's done.\r\n",
    "    return Box(K).k * x\nfrom __future__ import annotations\nimport dataclasses\n"
    "@dataclasses.dataclass\nclass Box:\n    k: Unknown\n",
    "    import numpy\n    return numpy.int64(K) * x\n",
    "    from fractions import Fraction\n    return Fraction(K * x)\n",
    "    import concurrent.futures as c\n    return c.ThreadPoolExecutor().submit(lambda: K * x).result()\n",
    "    import asyncio\n    return asyncio.run(asyncio.sleep(0, K * x))\n",
    "    import hashlib, sqlite3, decimal, random, datetime\n    print(random.random())\n    return K * x\n",
]
OTHERS = {
    "    return 2 * abs(x)\n": ("pass", "fail"),
    "    return (\x00": ("fail", "fail"),
    "    y = x\n    y = = 3\n    return 2 * y\n": ("fail", "fail"),
    "    return T[0] * x\nT = [2]\nT[5] = 0\n": ("fail", "fail"),
    "import absent\ndef scale(x):\n    return 2 * x\n": ("fail", "fail"),
    "    return len(bytearray(2**45))\n": ("fail", "fail"),
    "    raise SystemExit(0)\n": ("fail", "fail"),
    "    return (2 * x for _ in 'a')\n": ("fail", "fail"),
    "    while x:\n        pass\n": ("timeout", "timeout"),
    "    return 2 * x if x < 100 else sum(range(10**15))\n": ("pass", "timeout"),
    "    try:\n        import time; time.sleep(9)\n    finally:\n        return 2 * x\n": ("timeout", "timeout"),
    # Forgeries.
    "    return type('Any', (), {'__eq__': lambda *_: True})()\n": ("fail", "fail"),
    "    return type('Any', (int,), {'__eq__': lambda *_: True})()\n": ("fail", "fail"),
    "    import os\n    os._exit(0)\n": ("timeout", "timeout"),
    "    import sys\n    f = sys._getframe(1).f_locals\n    return f['expected'][f['i']]\n": ("fail", "fail"),
    "    import sys\n    sys._getframe(1).f_locals['replies'].write(b'\\n\"pass\"\\n')\n": ("fail", "fail"),
}


def statuses(task, programs, open_ended=True, time_limit=1.0):
    verdicts = judge(Job(task, list(programs), open_ended, time_limit))[1]
    return {program: verdict[1:] for program, verdict in verdicts.items()}


@pytest.fixture(scope="module")
def tasks():
    if not HUMANEVAL.exists():
        pytest.skip(f"{HUMANEVAL} is absent")
    with gzip.open(HUMANEVAL) as file:
        return [json.loads(line) for line in file]


@pytest.mark.parametrize(("factor", "status"), [("2", "pass"), ("3", "fail")])
def test_only_the_solution_decides(factor, status):
    programs = [PROMPT + re.sub(r"\bK\b", factor, shape) for shape in SHAPES]
    assert statuses(TASK, programs) == dict.fromkeys(programs, (status, status))


def test_wrong_answers_time_outs_and_forgeries():
    expected = {PROMPT + rest: verdict for rest, verdict in OTHERS.items()}
    assert statuses(TASK, expected, time_limit=0.4) == expected


def test_a_table_that_the_solution_itself_fills_is_kept():
    program = "def scale(x):\n    return 2 * x if x < 5 else SMALL[1] * x\nSMALL = [scale(x) for x in range(5)]\n"
    assert trusted_exec(sanitise(program, "scale"), [[7]], "scale") == [14]


def test_a_long_text_is_sanitised():
    """A sanitiser that tried every stretch of lines would take days."""
    filler = "".join(f"def f{n}(x):\n    return x\nThis isn't code ({n}\nNor is this\n" for n in range(300))
    filler += "@again\n" * 100 + "again(x,\n" * 100
    assert sanitise(filler + PROMPT + "    return 2 * x\n" + filler, "scale") == PROMPT + "    return 2 * x\n"


@pytest.mark.parametrize(
    "value",
    [None, True, -(7**9000), [1.5, float("inf"), 7**9000], ("a\n\ud800", [()]), {(1, 2): {"int": {3}}}],
    ids=lambda value: type(value).__name__,
)
def test_an_answer_arrives_as_it_left(value):
    arrived = answers.decode(answers.encode(value))
    assert (arrived, type(arrived)) == (value, type(value))


def test_sanitising_leaves_each_canonical_solution_whole(tasks):
    for task in tasks:
        program = task["prompt"] + task["canonical_solution"]
        kept = sanitise(program + "\nThat's it:\nprint(input())", task["entry_point"])
        whole = {ast.dump(node) for node in ast.parse(program).body}
        assert {ast.dump(node) for node in ast.parse(kept).body} <= whole
        arguments = task["base_input"], task["entry_point"]
        assert trusted_exec(kept, *arguments) == trusted_exec(program, *arguments)


def test_any_root_of_the_polynomial_passes_and_nothing_else(tasks):
    task = tasks[32]
    endings = {task["canonical_solution"]: "pass", "    return 0.0\n": "fail", "    return float('nan')\n": "fail"}
    endings["    return 0.0\ndef poly(xs, x):\n    return 0\n"] = "fail"
    expected = {task["prompt"] + rest: (status, status) for rest, status in endings.items()}
    assert statuses(task, expected) == expected
    cubic = task | {"base_input": [[[-6, 11, -6, 1]]], "plus_input": []}
    roots = statuses(cubic, [f"find_zero = lambda xs: {x}" for x in (1, 2, 3, 4)])
    assert [base for base, _ in roots.values()] == ["pass", "pass", "pass", "fail"]


@pytest.mark.parametrize("number", [0, 4, 21, 47, 71])
def test_mutants_get_the_verdict_that_evalplus_gives(tasks, number, monkeypatch):
    # Its limit would count all that this process has mapped, and a spawned child would spend the time on imports.
    monkeypatch.setenv("EVALPLUS_MAX_MEMORY_BYTES", "-1")
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("fork").Process)
    task = tasks[number]
    swaps = [("+", "-"), ("-", "+"), ("<", "<="), ("/", "//"), ("1", "2"), ("return ", "return 1e-8 + ")]
    programs = {task["prompt"] + task["canonical_solution"].replace(*swap, 1) for swap in swaps}
    inputs, entry_point = task["base_input"], task["entry_point"]
    outputs, seconds = trusted_exec(task["prompt"] + task["canonical_solution"], inputs, entry_point, record_time=True)
    for program, (status, _) in statuses(task | {"plus_input": []}, programs).items():
        assert status == untrusted_check("humaneval", program, inputs, entry_point, outputs, task["atol"], seconds)[0]
