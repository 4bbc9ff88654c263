"""Valid is not right: the share of fields that a model extracts correctly, with and without the guard.

The sentences are made up from templates, so each field's right value is known. The prompt shows two solved ones.
Each task shuffles the keys of those, and apart from them the keys of its schema.
"""

import argparse
import json
import random
import re
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import jsonschema

import unmasklab as ul
from unmasklab.runtime.progress import progress_bar

SCHEMA = json.loads((Path(__file__).parent.parent / "examples" / "person.json").read_text())
#: No guard; the default one; and a guard at every step, on the whole span and with the search for its length.
GUARDS = {
    "none": {},
    "late": {},
    "fixed": {"guard_when": "always", "find_length": False},
    "search": {"find_length": True},
}
NAMES = ["Maria", "Tom", "Aisha", "Kenji", "Olga", "Peter", "Priya", "Lucas", "Hannah", "Omar", "Ingrid", "David"]
CITIES = ["London", "Paris", "Tokyo", "Lagos", "Berlin", "Lima", "Toronto", "Madrid", "Oslo", "Chicago", "Nairobi"]
TEMPLATES = [
    "{name}, {age}, is a {status} {job} in {city}.",
    "{name} is a {age}-year-old {job} from {city}, and is {status}.",
    "In {city} lives {name}, a {status} {job} aged {age}.",
    "At {age}, {name} is {status} and works as a {job} in {city}.",
]


def person(rng):
    fields = {
        "name": rng.choice(NAMES),
        "age": rng.randint(21, 79),
        "city": rng.choice(CITIES),
        "job": rng.choice(SCHEMA["properties"]["job"]["enum"]),
        "married": rng.random() < 0.5,
    }
    return rng.choice(TEMPLATES).format(**fields, status="married" if fields["married"] else "single"), fields


def task(rng):
    """A prompt, its schema, and the right fields."""
    shown, listed = (rng.sample(list(SCHEMA["properties"]), 5) for _ in range(2))
    solved = "".join(
        f"{sentence}\nJSON: {json.dumps({key: fields[key] for key in shown})}\n\n"
        for sentence, fields in (person(rng), person(rng))
    )
    sentence, fields = person(rng)
    schema = SCHEMA | {"properties": {key: SCHEMA["properties"][key] for key in listed}, "required": listed}
    return f"{solved}{sentence}\nJSON:", schema, fields


def score(text, fields):
    """Whether the text starts with a valid object; the share of right fields if so; and that share in any text."""
    right = fmean(first_value(text, key) == json.dumps(value) for key, value in fields.items())
    try:
        # Text after the object is forgiven: a model without the guard has spare slots to fill.
        valid = jsonschema.Draft202012Validator(SCHEMA).is_valid(json.JSONDecoder().raw_decode(text.lstrip())[0])
    except ValueError:
        valid = False
    return valid, valid * right, right


def first_value(text, key):
    found = re.search(rf'"{key}"\s*:\s*("[^"]*"|\w+)', text)
    return found and found[1]


def measure(model, decoder, tasks, sampler, slots, guard):
    """A line of the table."""
    prompts, schemas, truths = map(list, zip(*tasks, strict=True))
    with progress_bar("tokens", len(prompts) * slots) as progress:
        results = ul.generate(
            model,
            prompts,
            decoder,
            json_schema=None if guard == "none" else schemas,
            max_new_tokens=slots,
            sampler=sampler,
            progress=progress,
            **GUARDS[guard],
        )
    valid, *shares = zip(*map(score, (result.text for result in results), truths), strict=True)
    cells = [f"{fmean(share):.2f} ± {stdev(share) / len(share) ** 0.5:.2f}" for share in shares]
    rounds, canvases = fmean(result.rounds for result in results), fmean(result.nfe for result in results)
    return f"| {slots} | {guard} | {rounds:.1f} | {canvases:.1f} | {sum(valid)}/{len(valid)} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--decoder", default="confidence")
    parser.add_argument("--sampler", default="greedy")
    parser.add_argument("--sentences", type=int, default=100)
    parser.add_argument("--slots", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--guards", nargs="+", choices=GUARDS, default=list(GUARDS))
    parser.add_argument("--steps", type=int, nargs="+", default=[4])
    parser.add_argument("--seed", type=int, default=7, help="seed 1 was used to tune the search")
    options = parser.parse_args()
    rng, model = random.Random(options.seed), ul.load_model(options.model, dtype=options.dtype)
    tasks = [task(rng) for _ in range(options.sentences)]
    print("| slots | guard | rounds | canvases | valid | right fields | right fields, broken JSON included |")
    print("|---" * 7 + "|")
    for steps, slots, guard in product(options.steps, options.slots, options.guards):
        decoder = ul.load_decoder(options.decoder, steps)
        print(measure(model, decoder, tasks, options.sampler, slots, guard), flush=True)


if __name__ == "__main__":
    main()
