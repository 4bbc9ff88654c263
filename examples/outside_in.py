import numpy as np

import unmasklab as ul


class OutsideIn(ul.Decoder):
    """Reveals the ends of the canvas first, and sure slots before unsure ones."""

    takes_steps = True  # it gets --steps, and view.quota
    caution: float = 1.0  # an option: examples/outside_in.py:OutsideIn:caution=5

    def step(self, view: ul.View) -> ul.Step:
        from_middle = np.abs(np.linspace(-1, 1, view.canvas.shape[1]))
        scores = from_middle - self.caution * view.prediction.entropy()
        return ul.Step(reveal=view.best(scores, view.quota))
