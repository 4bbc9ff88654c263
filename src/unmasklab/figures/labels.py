"""Names written at their lines, each where it covers least."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation

from unmasklab.core.arrays import Floats

#: In points: the room between a name and its line, and the further places, which need a pointer.
_GAPS = (3, 11, 22)
_POINTER_DOTS = 8
_DIRECTIONS = np.array([way for way in product((1, -1, 0), repeat=2) if any(way)])


class LineLabels(Artist):
    """Places its names as the axes are drawn, since only then are their sizes known."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._named: list[tuple[Line2D, Annotation]] = []
        self.set(in_layout=False, zorder=0)
        ax.add_artist(self)

    def add(self, line: Line2D, name: str) -> None:
        colour = line.get_color()
        pointer = {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        paper = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.3}
        text = self._ax.annotate(
            name, (1, 0), (0, 0), textcoords="offset points", color=colour, arrowprops=pointer, bbox=paper
        )
        text.set(ha="center", va="center", size=8, in_layout=False, zorder=5, annotation_clip=False)
        self._named.append((line, text))

    def draw(self, renderer: Any) -> None:
        if not self._named:
            return
        point, frame = renderer.points_to_pixels(1), self._ax.bbox.get_points()
        paths = [_along(self._ax.transData.transform(line.get_xydata())) for line, _ in self._named]
        ink, taken = np.concatenate(paths), list[tuple[Floats, Floats, Floats]]()
        # A single point has the fewest places to choose from.
        for path, (_, text) in sorted(zip(paths, self._named, strict=True), key=lambda pair: len(pair[0])):
            width, _, _ = renderer.get_text_width_height_descent(text.get_text(), text.get_fontproperties(), False)
            half = np.array([width / 2 + point, 4.5 * point])
            places = list(product(path[::3], _DIRECTIONS, _GAPS))
            anchors, ways, gaps = (np.array(column) for column in zip(*places, strict=True))
            centres = anchors + ways * (half + gaps[:, None] * point)
            covered = (np.abs(centres[:, None] - ink) < half + 2 * point).all(axis=2).sum(axis=1)
            outside = (np.maximum(frame[0] - centres + half, 0) + np.maximum(centres + half - frame[1], 0)).sum(axis=1)
            # A name must not point at a place where other lines run too.
            rivals = np.concatenate([other for other in paths if other is not path] + [np.empty((0, 2))])
            crowd = (np.abs(anchors[:, None] - rivals) < 4 * point).all(axis=2).sum(axis=1)
            costs = 3.0 * covered + 10 * outside / point + gaps / 2 + 4 * np.minimum(crowd, 4)
            tips = anchors + ways * gaps[:, None] * point
            pointers = np.linspace(anchors, tips, _POINTER_DOTS, axis=1)
            for dots in pointers.swapaxes(0, 1)[1::2]:
                costs += 5 * (np.abs(dots[:, None] - rivals) < 3 * point).all(axis=2).any(axis=1)
            for centre, other, pointer in taken:
                costs += 200 * (np.abs(centres - centre) < half + other).all(axis=1)
                # A pointer must run through no other name, and across no other pointer.
                costs += 100 * (np.abs(pointers - centre) < other + point).all(axis=2).any(axis=1)
                costs += 100 * (np.abs(centres[:, None] - pointer) < half + point).all(axis=2).any(axis=1)
                costs += 100 * (np.abs(pointers[:, :, None] - pointer) < 3 * point).all(axis=3).any(axis=(1, 2))
            best = costs.argmin()
            text.xy = tuple(self._ax.transData.inverted().transform(anchors[best]))
            text.xyann = tuple((centres[best] - anchors[best]) / point)
            # It starts at the name's nearest edge or corner. The arrow keeps this very dict.
            text.arrowprops["relpos"] = tuple((1 - ways[best]) / 2)  # type: ignore[index]
            taken.append((centres[best], half, pointers[best]))


def _along(corners: Floats) -> Floats:
    """Points spread along a line."""
    corners = corners[np.isfinite(corners).all(axis=1)]
    way = np.append(0, np.hypot(*np.diff(corners, axis=0).T).cumsum())
    stops = np.linspace(0, way[-1], 61 if way[-1] else 1)
    return np.column_stack([np.interp(stops, way, axis) for axis in corners.T])
