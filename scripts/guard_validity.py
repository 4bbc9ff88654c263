"""Whether a real model's text is valid under each of many constraints, as `re` and `jsonschema` judge it."""

import argparse
import json
import re
import sys
from fractions import Fraction

import jsonschema
from constraint_cases import REGEXES, SCHEMAS, as_document

import unmasklab as ul
from unmasklab.runtime.progress import progress_bar

#: Each as the keyword that `generate` takes.
CONSTRAINTS = {name: {"regex": regex} for name, regex in REGEXES.items()} | {
    name: {"json_schema": schema} for name, schema in SCHEMAS.items()
}
#: A decoder that reads the constrained marginals and one that does not, and both samplers.
SETTINGS = [("confidence", "greedy"), ("random", "categorical")]


def multiple_in_decimal(validator, step, instance, _schema):
    """`jsonschema` divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{instance} is no multiple of {step}")


def is_valid(text, regex=None, json_schema=None):
    if regex is not None:
        return re.fullmatch(regex, text) is not None
    document = as_document(json_schema)
    kind = jsonschema.validators.validator_for(document)
    kind = jsonschema.validators.extend(kind, {"multipleOf": multiple_in_decimal})
    if isinstance(document, dict):
        # A reference to a schema that names its draft would bring back that draft's own validator.
        document = {keyword: value for keyword, value in document.items() if keyword != "$schema"}
    validator = kind(document, format_checker=kind.FORMAT_CHECKER)
    try:
        return validator.is_valid(json.loads(text))
    except ValueError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--slots", type=int, default=48)
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 4, 16])
    options = parser.parse_args()
    model, failures = ul.load_model(options.model, dtype=options.dtype), 0
    print(f"{len(REGEXES)} regexes and {len(SCHEMAS)} schemas")
    for steps in options.steps:
        valid = 0
        with progress_bar(f"constraints at T = {steps}", len(CONSTRAINTS)) as progress:
            for seed, (name, constraint) in enumerate(CONSTRAINTS.items()):
                for decoder, sampler in SETTINGS:
                    how = {"max_new_tokens": options.slots, "sampler": sampler, "seed": seed} | constraint
                    text = ul.generate(model, f"An example ({name}):", ul.load_decoder(decoder, steps), **how).text
                    if is_valid(text, **constraint):
                        valid += 1
                    else:
                        failures += 1
                        print(f"INVALID: {name}, {decoder}, {sampler}: {text!r}")
                progress(1)
        print(f"T = {steps}: {valid} of {len(CONSTRAINTS) * len(SETTINGS)} valid", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
