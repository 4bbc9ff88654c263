"""A quick part of `scripts/compare_published.py`."""

from pathlib import Path

import pytest
from compare_published import LEAST_P, compare, read_published

from unmasklab.bench.cell import Cell
from unmasklab.bench.grid import cells_of
from unmasklab.bench.measure import measure_cell
from unmasklab.study.caveats import one_step_accuracy_on_l1
from unmasklab.study.grid import study_grids

PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "published_cells.csv"


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the study's table is not shipped with the project")
def test_every_seventh_published_cell_agrees():
    cells = read_published(PUBLISHED)
    assert len(cells) == 387
    assert [line for p, line in map(compare, cells[::7]) if p < LEAST_P] == []


def test_the_grid_has_the_studys_size():
    cells = cells_of(study_grids())
    assert (len(cells), {cell.samples for cell in cells}) == (1236, {500})


def test_one_step_on_l1_meets_its_closed_form():
    assert one_step_accuracy_on_l1(128) == pytest.approx(0.115, abs=5e-4)
    row = measure_cell(Cell(grammar="L1", length=16, decoder="uniform", steps=1, samples=20_000).checked())
    assert row["accuracy"] == pytest.approx(one_step_accuracy_on_l1(16), abs=0.008)
