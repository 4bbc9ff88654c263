"""Timing two things on one thread against each other, by CPU time, which other processes disturb least."""

from statistics import median
from time import process_time


def seconds(work, calls):
    times = []
    for _ in range(calls):
        start = process_time()
        work()
        times.append(process_time() - start)
    return median(times)


def compare(ours, theirs, rounds=7, calls=(5, 5)):
    """The median seconds a call of each, over alternating rounds that follow a warm-up."""
    ours(), theirs()
    pairs = [(seconds(ours, calls[0]), seconds(theirs, calls[1])) for _ in range(rounds)]
    return tuple(median(times) for times in zip(*pairs, strict=True))


class TimedPasses:
    """Hooks around a network's passes. Passes and the rest alternate, so both meet the same machine."""

    def __init__(self, network, clock=process_time):
        self.seconds, self.clock = 0.0, clock
        network.register_forward_pre_hook(self.begin)
        network.register_forward_hook(self.end)

    def begin(self, *_):
        self.start = self.clock()

    def end(self, *_):
        self.seconds += self.clock() - self.start

    def outside_and_inside(self, work):
        self.seconds, start = 0.0, self.clock()
        work()
        return self.clock() - start - self.seconds, self.seconds


def print_row(work, ours, theirs, verdict):
    print(f"{work:<46}{ours * 1e3:>12.3f} ms{theirs * 1e3:>12.3f} ms   {verdict}", flush=True)


def print_speed_up(work, times, target):
    ours, theirs = times
    ratio = theirs / ours
    print_row(work, ours, theirs, f"{ratio:7.1f}×  (at least {target}×: {'met' if ratio >= target else 'MISSED'})")
