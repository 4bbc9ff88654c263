"""What the coupled draw adds to a decode on ModernBERT, and what it costs on the bench."""

import sysconfig
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from timing import TimedPasses, compare, print_row

import unmasklab as ul

MODEL, SLOTS, ROUNDS = "answerdotai/ModernBERT-base", 64, 3
#: The decoder, its steps, the sampler and the prompt's tokens. Few steps and a short prompt are the hardest case.
CASES = (
    ("confidence", 4, "categorical", 64),
    ("left", 4, "categorical", 64),
    ("left", 4, "greedy", 64),
    ("left", 4, "categorical", 8),
    ("left", 4, "greedy", 8),
)
MOST_ADDED = 0.05
LIBRARY = Path(sysconfig.get_path("stdlib"))


def added_and_plain_seconds(model, timed, prompt, decoder, sampler):
    """The passes are the same with and without coupling, and far noisier than the rest."""

    def timing(sampler):
        options = {"max_new_tokens": SLOTS, "early_exit": False}
        return timed.outside_and_inside(lambda: ul.generate(model, prompt, decoder, sampler=sampler, **options))

    rounds = [(*timing(sampler), *timing(sampler.name)) for _ in range(ROUNDS)]
    coupled, _, plain, passes = map(median, zip(*rounds, strict=True))
    return coupled - plain, plain + passes


def on_a_model(folder):
    model = ul.load_model(MODEL, device="cpu", dtype="float32")
    timed, sources = TimedPasses(model.network), [path.read_text("utf-8") for path in sorted(LIBRARY.glob("*.py"))]
    counts = ul.count_pairs(model, sources, Path(folder, "pairs.npz"))
    tokens = model.codec.encode((LIBRARY / "json/encoder.py").read_text("utf-8"))[1000:]
    print(f"{f'{SLOTS} new tokens':<46}{'coupling adds':>15}{'plain':>15}")
    for spec, steps, name, given in CASES:
        prompt, sampler = model.codec.decode(tokens[:given]), ul.Sampler(name=name, couple=counts)
        added, plain = added_and_plain_seconds(model, timed, prompt, ul.load_decoder(spec, steps), sampler)
        verdict = f"at most {MOST_ADDED}: {'met' if added <= MOST_ADDED * plain else 'MISSED'}"
        print_row(
            f"{spec}, {steps} steps, {name}, after {given}", added, plain, f"adds {added / plain:.3f} ({verdict})"
        )


def on_the_bench(grammar, spec):
    oracle, decoder = ul.Oracle(ul.load_grammar(grammar), 256), ul.load_decoder(spec, 8)
    coupled, plain = compare(
        lambda: ul.decode(oracle, decoder, samples=2_000, sampler=ul.Sampler(couple="target")),
        lambda: ul.decode(oracle, decoder, samples=2_000),
        rounds=1,
        calls=(1, 1),
    )
    print_row(f"{grammar}, {spec}", coupled, plain, f"{coupled / plain:.1f}× as long")


def main():
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        on_a_model(folder)
    print(f"{'2,000 samples of 256 slots, in 8 steps':<46}{'coupled':>15}{'plain':>15}")
    for grammar, spec in (("aNbN", "left"), ("L1", "left")):
        on_the_bench(grammar, spec)


if __name__ == "__main__":
    main()
