"""What the default guard of `generate` adds to an answer of 512 slots, in CPU time on one thread.

The network is a stand-in that is sure of one text, on ModernBERT's tokenizer. Its passes are not counted.
"""

import json
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from transformers import AutoTokenizer

import unmasklab as ul
from unmasklab.generation import guarding

SLOTS, STEPS, REPEATS = 512, 4, 3
FIELDS = {"id": {"type": "integer"}, "city": {"type": "string"}}
SCHEMA = {"type": "array", "items": {"type": "object", "properties": FIELDS, "required": list(FIELDS)}}
SQL = {"grammar": Path(__file__).parent.parent / "tests/guards/cases/sql.lark"}
RECORDS = json.dumps([{"id": number, "city": "Oslo"} for number in range(38)])
QUERY = f"SELECT a FROM t WHERE {' OR '.join(f'a = {number}' for number in range(120))};"
CASES = {
    "JSON, right": (RECORDS, {"json_schema": SCHEMA}),
    "regex, right": ("word " * 500, {"regex": r"(\w+ )+"}),
    "SQL, right": (QUERY, SQL),
    "JSON in a fence": (f"```json\n{RECORDS}\n```", {"json_schema": SCHEMA}),
    "JSON, a comma lost": (RECORDS.replace("20,", "20"), {"json_schema": SCHEMA}),
    "SQL, a word doubled": (QUERY.replace("SELECT a FROM", "SELECT b FROM FROM"), SQL),
    "JSON, a value written again": (RECORDS.replace("20,", '"?",'), {"json_schema": SCHEMA}),
}


class Sure(torch.nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer, self.tokens = tokenizer, []

    def forward(self, ids):
        logits, slots = torch.zeros(*ids.shape, len(self.tokenizer)), ids.shape[1] - 2
        logits[:, torch.arange(slots) + 2, (self.tokens + [self.tokenizer.sep_token_id] * slots)[:slots]] = 20
        return logits


def guard_time(model, constraint):
    """All of `generate` but its first decode and the model's later passes, and the rounds."""
    left_out, decodes, answer, call = [], [], guarding.answer, type(model).__call__

    def timed(function, *arguments, **options):
        start = time.process_time()
        result = function(*arguments, **options)
        return result, time.process_time() - start

    def decode(*arguments, **options):
        result, seconds = timed(answer, *arguments, **options)
        decodes.append(seconds)
        return result

    def run(*arguments, **options):
        result, seconds = timed(call, *arguments, **options)
        left_out.append(seconds * bool(decodes))
        return result

    with patch.object(guarding, "answer", decode), patch.object(type(model), "__call__", run):
        decoder = ul.load_decoder("confidence", STEPS)
        result, seconds = timed(ul.generate, model, "x", decoder, max_new_tokens=SLOTS, temperature=0, **constraint)
    return 1000 * (seconds - decodes[0] - sum(left_out)), result.rounds


def main():
    torch.set_num_threads(1)
    network = Sure(AutoTokenizer.from_pretrained("answerdotai/ModernBERT-base"))
    model = ul.load_model(network, network.tokenizer, shifted=False)
    guard_time(model, {})
    print("| answer | rounds | first call, ms | later calls, ms |\n|---|---|---|---|")
    for name, (text, constraint) in CASES.items():
        times = []
        for repeat in range(REPEATS):
            # Verdicts on whole texts are remembered, so each text is new.
            network.tokens = model.codec.encode(text.replace(" 7", f" {repeat + 1}"))
            milliseconds, rounds = guard_time(model, constraint)
            times.append(milliseconds)
        print(f"| {name} | {rounds} | {times[0]:.0f} | {median(times[1:]):.1f} |", flush=True)


if __name__ == "__main__":
    main()
