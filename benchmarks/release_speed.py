"""This checkout beside release 0.2.0, in CPU time on one thread: the study's cells, and a small warm `sample`.

The release is unpacked from git. Both run the same cells in turn, and must give the same means.
Of the study's 1,236 cells it takes one in seven, or in as many as an argument says.
"""

import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from timing import print_speed_up

RELEASE, ROOT = "97952fe", Path(__file__).parents[1]
KEYS = ("grammar", "length", "decoder", "steps", "sampler", "samples", "seed")
SAMPLE = ["-m", "unmasklab", "sample", "--grammar", "L3", "--length", "16", "--decoder", "uniform", "--steps", "4"]


def serve():
    """Answer each cell on standard input with its seconds and its row."""
    # The release has the same modules in another folder.
    folder = "unmasklab.bench" if find_spec("unmasklab.bench") else "unmasklab.experiments"
    cells, measure = import_module(f"{folder}.cell"), import_module(f"{folder}.measure")

    for line in sys.stdin:
        cell = cells.Cell(**json.loads(line))
        start = process_time()
        row = measure.measure_cell(cell)
        print(json.dumps([process_time() - start, row]), flush=True)


def environment(source):
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return os.environ | threads | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}


def time_cells(sources, stride):
    from unmasklab.bench.grid import cells_of
    from unmasklab.study.grid import study_grids

    cells = [{key: getattr(cell, key) for key in KEYS} for cell in cells_of(study_grids())]
    # Small cells come first, so that neither side is timed while it compiles a kernel or a grammar.
    kinds = {cell["decoder"][:2]: cell for cell in cells} | {cell["grammar"]: cell for cell in cells}
    warm_up = [cell | {"samples": samples} for cell in kinds.values() for samples in (2, 70)]
    totals = [0.0, 0.0]
    with ExitStack() as stack:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        servers = [
            stack.enter_context(subprocess.Popen([sys.executable, __file__, "serve"], env=environment(path), **options))
            for path in sources
        ]
        for number, cell in enumerate(warm_up + cells[::stride]):
            rows = []
            for side, server in enumerate(servers):
                print(json.dumps(cell), file=server.stdin)
                seconds, row = json.loads(server.stdout.readline())
                totals[side] += seconds * (number >= len(warm_up))
                rows.append(row)
            assert_same(*rows)
    return totals


def assert_same(now, then):
    """But for the standard errors, which the release understated."""
    for column in then.keys() - {"format_version"}:
        ours, theirs = now[column], then[column]
        assert column.endswith("_se") or ours == theirs or abs(ours - theirs) < 1e-8, (column, now, then)


def time_sample(sources, rounds=5):
    def seconds(source):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *SAMPLE], env=environment(source), check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    pairs = [[seconds(source) for source in sources] for _ in range(rounds + 1)][1:]
    return [sorted(times)[rounds // 2] for times in zip(*pairs, strict=True)]


def main(stride="7"):
    with TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sources = ROOT / "src", Path(folder, "src")
        print(f"{'work':<46}{'now':>15}{RELEASE:>15}")
        print_speed_up(f"the study's cells, one in {stride}", time_cells(sources, int(stride)), 1)
        print_speed_up("a small sample, warm", time_sample(sources), 1)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main(*sys.argv[1:])
