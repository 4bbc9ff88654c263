"""Draw docs/figures/unmasking.png: one sample that the oracle's own draws kill, and one that a better choice saves."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import unmasklab as ul

LENGTH, STEPS = 8, 4
NAMES = {0: "a", 1: "b", 2: "EOS", 3: "SOS", 4: "PAD", 5: ""}
MASKED, OLD, NEW, CLASH = "#e3e3e3", "#ffffff", "#bcd9f2", "#f6b59d"


def draw(axes, oracle, run, sample, title, notes):
    canvases = [run.canvas_after(step)[sample] for step in range(run.steps_run[sample] + 1)]
    for step, canvas in enumerate(canvases):
        dead = np.isneginf(oracle.log_count([canvas])[0])
        for slot, token in enumerate(canvas):
            is_new = step > 0 and token != canvases[step - 1][slot]
            colour = MASKED if token == oracle.mask_id else (CLASH if dead else NEW) if is_new else OLD
            axes.add_patch(Rectangle((slot, step), 0.92, 0.8, facecolor=colour, edgecolor="#888888", linewidth=0.6))
            size = 13 if token < 2 else 8.5
            axes.text(slot + 0.46, step + 0.42, NAMES[token], ha="center", va="center", fontsize=size)
        axes.text(-0.2, step + 0.42, f"step {step}" if step else "start", ha="right", va="center")
        left = round(float(np.exp(oracle.log_count([canvas])[0])))
        note = f"{left} valid string{'' if left == 1 else 's'} left. {notes.get(step, '')}"
        axes.text(LENGTH + 2.2, step + 0.42, note, va="center")
    axes.set(xlim=(-1.3, 19.5), ylim=(len(canvases), -0.1))
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.axis("off")


def main():
    oracle = ul.Oracle(ul.load_grammar("aNbN"), LENGTH)
    broken = ul.decode(oracle, ul.decoders.Random(steps=STEPS), samples=2000)
    alive = np.exp(oracle.log_count(broken.canvas_after(1))) > 1.5
    letters = ((broken.reveal_step == 2) & (broken.tokens < 2)).sum(axis=1) == 2
    sample = np.flatnonzero(broken.dead_end & (broken.steps_run == 2) & alive & letters)[0]
    mended = ul.decode(oracle, ul.decoders.Bisect(), samples=50)
    figure = Figure(figsize=(9.5, 3.9), layout="constrained")
    top, bottom = figure.subplots(2, height_ratios=[3, mended.steps_run[0] + 1])
    clash = "A dead end:\neach red token was possible alone, but not both."
    draw(top, oracle, broken, sample, "random reveals slots that depend on each other", {2: clash})
    draw(bottom, oracle, mended, 0, "bisect reveals one unsure slot at a time, and every sure one with it", {})
    figure.savefig(Path(__file__).parent.parent / "docs/figures/unmasking.png", dpi=110)


if __name__ == "__main__":
    main()
