"""`mend` beside json_repair on damaged tool calls, and its time on long texts, in one thread's CPU time.

The calls are a file of JSON lines, each with `tools`, the right `call` and its `damaged` texts by kind. The weights
were chosen on the even lines, so only the odd ones are reported. Without a file, only the long texts are timed.
"""

import argparse
import gzip
import json
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from statistics import fmean, median

from json_repair import repair_json
from timing import seconds

import unmasklab as ul

CITIES = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "city": {"type": "string"}},
        "required": ["id", "city"],
        "additionalProperties": False,
    },
}


def call_schema(tools):
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": tool["function"]["name"]}, "arguments": tool["function"]["parameters"]},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for tool in tools
    ]
    return {"anyOf": calls}


def menders(tools):
    schema = call_schema(tools)
    return {
        "mend": lambda text: ul.mend(text, tools=tools).text,
        "json_repair": repair_json,
        "json_repair, schema": partial(repair_json, schema=schema),
        "json_repair, salvage": partial(repair_json, schema=schema, schema_repair_mode="salvage"),
    }


def call_from(mender, text):
    with suppress(ValueError):
        return json.loads(mender(text))
    return None


def compare_on_calls(cases):
    results = defaultdict(list)
    for case in cases:
        others = [tool["function"]["name"] for tool in case["tools"]]
        others.remove(case["call"]["name"])
        for name, mender in menders(case["tools"]).items():
            for text in case["damaged"].values():
                # The first call compiles the tools, and is not timed.
                call = call_from(mender, text)
                is_other = isinstance(call, dict) and call.get("name") in others
                results[name].append((call == case["call"], is_other, seconds(partial(call_from, mender, text), 1)))
    print(f"{'':<22}{'calls':>6}{'restored':>10}{'other tool':>12}{'median':>11}")
    for name, rows in results.items():
        restored, other, times = zip(*rows, strict=True)
        print(f"{name:<22}{len(rows):>6}{fmean(restored):>10.1%}{fmean(other):>12.1%}{median(times) * 1e3:>8.2f} ms")


def time_long_texts():
    for records in (30, 300, 1000, 3000):
        value = [{"id": number, "city": f"Town {number}"} for number in range(records)]
        text = json.dumps(value).replace('"id": 7,', '"id": 7').replace(f'Town {records // 2}"', f"Town {records // 2}")
        work = partial(ul.mend, text[:-1], json_schema=CITIES)
        assert json.loads(work().text) == value
        print(f"three faults in {len(text) / 1000:5.1f} kB{seconds(work, 3) * 1e3:>8.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="?", help="tool_calls.jsonl.gz")
    warnings.simplefilter("ignore", ul.ConstraintNotice)
    if path := parser.parse_args().calls:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            compare_on_calls([json.loads(line) for line in file][1::2])
    time_long_texts()
