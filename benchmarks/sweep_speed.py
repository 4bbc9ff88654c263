"""How a sweep scales with workers, cells and samples: whole commands, start-up included."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

GRID = {"grammars": ["L1", "L2", "L3", "L5"], "lengths": 128, "decoders": ["uniform", "gaussian:sigma=20"]}
STEPS = [4, 8, 16, 32, 64, 128, 256, 512, 1024]


def sweep(seeds, samples, workers):
    """Its seconds, and the peak memory of its largest process, in MB."""
    with TemporaryDirectory() as folder:
        config = Path(folder, "grid.yaml")
        config.write_text(json.dumps(GRID | {"steps": STEPS, "seeds": list(range(seeds)), "samples": samples}))
        command = [sys.executable, "-m", "unmasklab", "sweep", "--config", config, "--out-dir", folder]
        start = perf_counter()
        with subprocess.Popen([*command, "--workers", str(workers)], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
    seconds, megabytes = perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{72 * seeds:>5} cells, {samples:>5} samples, {workers} workers: {seconds:6.1f} s, {megabytes:4.0f} MB",
        flush=True,
    )
    return seconds


def main():
    base, cells, samples, pair = sweep(1, 500, 1), sweep(10, 500, 1), sweep(1, 5000, 1), sweep(10, 500, 2)
    print(f"ten times the cells: {cells / base:.1f}× the time; ten times the samples: {samples / base:.1f}×")
    print(f"two workers: {cells / pair:.2f}× one  (at least 1.7×: {'met' if cells / pair >= 1.7 else 'MISSED'})")


if __name__ == "__main__":
    main()
