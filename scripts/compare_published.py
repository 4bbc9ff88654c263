"""Compare our accuracy with the study's, cell by cell: `compare_published.py published_cells.csv`.

The file has the columns grammar, length, decoder, steps, sampler, samples, valid and caveat. A cell without
a caveat agrees when Fisher's exact test of its count against 1,000 of our samples gives p ≥ 1e-4.
"""

import argparse
import csv
from pathlib import Path

from scipy.stats import fisher_exact

from unmasklab.bench.cell import Cell
from unmasklab.bench.measure import measure_cell
from unmasklab.runtime.progress import progress_bar
from unmasklab.runtime.workers import map_unordered, worker_count

SAMPLES, LEAST_P = 1000, 1e-4


def read_published(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if not row["caveat"]]


def compare(published):
    """The test's p-value, and a line that describes the cell."""
    cell = Cell(
        grammar=published["grammar"],
        length=int(published["length"]),
        decoder=published["decoder"],
        steps=int(published["steps"]) if published["steps"] else None,
        sampler=published["sampler"],
        samples=SAMPLES,
    ).checked()
    ours, theirs, their_samples = (measure_cell(cell)["valid"], int(published["valid"]), int(published["samples"]))
    p = fisher_exact([[ours, SAMPLES - ours], [theirs, their_samples - theirs]]).pvalue
    return p, f"p = {p:.2g}: {ours / SAMPLES:.3f} here, {theirs / their_samples:.3f} published ({cell})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path)
    cells = read_published(parser.parse_args().published)
    results = []
    with progress_bar("cells", len(cells)) as advance:
        for result in map_unordered(compare, cells, worker_count(None)):
            results.append(result)
            advance(1)
    misses = sum(p < LEAST_P for p, _ in results)
    print(f"{len(cells) - misses} of {len(cells)} cells agree. Furthest apart:")
    for _, line in sorted(results)[: max(misses, 3)]:
        print(line)
    raise SystemExit(1 if misses else 0)


if __name__ == "__main__":
    main()
