"""The cheapest edits that make a text valid: a shortest path over (position in the text, place in the constraint).

Take `[1 2` as a list of integers. Reading is free, so the search first runs through `[` and `1`, and is stuck at `2`.
Each node on that run waits with the price of its cheapest edit, and Dijkstra's order does the rest:

    cost   node          reached by
    0      `[1` | `2`    reading
    100    `[1,` | `2`   a new comma; reading then goes on to `[1,2` |
    100    `[1]` | `2`   a new bracket; the text may end here, but trimming `2` drops content, for 360 more
    200    `[1,2]` |     a new bracket after `[1,2`: the text is used up and valid, so this is the answer

Two paths to one node have the same future, so only the cheaper goes on. If they cost the same and wrote different
things, the edits in which they differ are ambiguous.

This is exact, but every fault makes it try dearer edits in all the text before. So as its steps add up, the search
narrows to the text near the fault, as CPCT+ does (Diekmann and Tratt, 2020): once a path has read some way on, what
lies behind is settled.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

from unmasklab.constraints.mending.edits import TextEdit
from unmasklab.constraints.terms.terms import NEVER

State = TypeVar("State", bound=Hashable)
#: An edit, the position from which the text goes on, and the state that it leads to. None ends the text.
Move = tuple[TextEdit, int, State | None]
EditMoves = Callable[[int, State], Iterable[Move[State]]]

# The steps that count for reading a piece, for an edit, and for meeting a new state. One takes a few microseconds.
READ_STEPS, EDIT_STEPS, STATE_STEPS = 1, 2, 20
# An edit or a piece counts one more step for each so many characters.
LONG = 32
MOST_RIVALS, STREAK = 8, 3


class Editor(Protocol[State]):
    """The moves on one text."""

    #: The steps that it has taken on its own, which the search adds to its count and sets back.
    steps: int

    @property
    def tiers(self) -> Sequence[tuple[int, EditMoves[State]]]:
        """Kinds of moves, from cheap to dear, each with the least that one of them costs."""

    def starts(self) -> Iterable[Move[State]]: ...

    def read(self, position: int, state: State) -> Move[State] | None:
        """The move that costs nothing, if there is one."""


class Focus(NamedTuple):
    #: How many pieces before the furthest one may still be edited.
    behind: int
    #: How many nodes at one position are edited, of those that have touched content equally often.
    width: int
    #: The steps, besides those of reading the text once, after which the next one takes over.
    steps: int


FOCI = (Focus(1_000, NEVER, 25_000), Focus(24, 16, 70_000), Focus(8, 4, 110_000), Focus(3, 2, NEVER))


class OutOfSteps(Exception):
    pass


@dataclass(slots=True, eq=False)
class Node:
    cost: int
    position: int
    state: Any
    before: "Node | None"
    edit: TextEdit
    #: How many pieces its path has kept, and how many of its edits touch content.
    kept: int
    touched: int
    #: How many pieces it has read since its last edit, up to `STREAK`.
    streak: int = 0
    #: Other paths that came here at the same cost.
    rivals: "tuple[Node, ...]" = ()

    def path(self) -> "list[Node]":
        nodes = [self]
        while nodes[-1].before:
            nodes.append(nodes[-1].before)
        return nodes[::-1]


class Search:
    def __init__(self, editor: Editor[Any], most_steps: int, allows: Callable[[TextEdit], bool] | None = None) -> None:
        self._editor, self._most_steps, self._allows = editor, most_steps, allows
        self._focus, *self._narrower = FOCI
        #: By cost: a node to visit, with the tier -1, or one whose edits of a tier are due. Of equal ones, the
        #: furthest goes first, so that a tie is settled by the edit nearest to the fault.
        self._waiting: list[tuple[int, int, int, int, Node]] = []
        self._order = count()
        self._visited: dict[tuple[int, Hashable], Node] = {}
        self._states: set[Hashable] = set()
        self._edited: Counter[tuple[int, ...]] = Counter()
        #: The position at which a path had first kept so many pieces.
        self._reached = [0]
        self.steps = 0

    @property
    def furthest(self) -> int:
        return self._reached[-1]

    def ends(self) -> Iterator[Node]:
        """The last nodes of whole paths, cheapest first."""
        self._offer(Node(0, 0, None, None, TextEdit(0, 0, ""), 0, 0), self._editor.starts())
        ends: list[Node] = []
        while self._waiting:
            cost, _, _, tier, node = heappop(self._waiting)
            if node.state is None:
                ends.append(node)
            elif node.position >= self._reached[max(len(self._reached) - 1 - self._focus.behind, 0)]:
                if tier < 0:
                    self._run(node)
                else:
                    self._edit(node, tier)
                if self.steps - len(self._reached) > self._focus.steps:
                    self._focus = self._narrower.pop(0)
                    self._edited.clear()
            if ends and (not self._waiting or self._waiting[0][0] > cost):
                for end in ends:
                    end.rivals = tuple(other for other in ends[:MOST_RIVALS] if other is not end)
                yield from ends
                ends = []

    def _run(self, node: Node) -> None:
        """Read on for as long as that is free."""
        run: deque[Node] = deque(maxlen=1 + self._focus.behind)
        while True:
            known = self._visited.setdefault((node.position, node.state), node)
            if known is not node:
                if known.cost == node.cost and len(known.rivals) < MOST_RIVALS:
                    known.rivals += (node,)
                break
            run.append(node)
            if node.state not in self._states:
                self._states.add(node.state)
                self._count(STATE_STEPS)
            if node.kept == len(self._reached):
                self._reached.append(node.position)
            move = self._editor.read(node.position, node.state)
            if move is None or (self._allows and not self._allows(move[0])):
                break
            edit, position, state = move
            self._count(READ_STEPS + (position - node.position) // LONG)
            node = Node(
                node.cost, position, state, node, edit, node.kept + 1, node.touched, min(node.streak + 1, STREAK)
            )
            if state is None:
                self._wait(node, -1)
                break
        for passed in run:
            self._wait(passed, 0)

    def _edit(self, node: Node, tier: int) -> None:
        # Paths that put off an edit are cheaper for a while, and must not crowd out one that has read on.
        crowd = node.position, node.touched, tier, node.streak == STREAK
        self._edited[crowd] += 1
        if self._edited[crowd] > self._focus.width:
            return
        self._offer(node, self._editor.tiers[tier][1](node.position, node.state))
        self._count(EDIT_STEPS)
        if tier + 1 < len(self._editor.tiers):
            self._wait(node, tier + 1)

    def _offer(self, node: Node, moves: Iterable[Move[Any]]) -> None:
        for edit, position, state in moves:
            self._count(EDIT_STEPS + len(edit.written) // LONG)
            if self._allows is None or self._allows(edit):
                kept, touched = node.kept + edit.keeps, node.touched + edit.content
                self._wait(Node(node.cost + edit.cost, position, state, node, edit, kept, touched), -1)

    def _count(self, steps: int) -> None:
        self.steps, self._editor.steps = self.steps + self._editor.steps + steps, 0
        if self.steps > self._most_steps:
            raise OutOfSteps

    def _wait(self, node: Node, tier: int) -> None:
        cost = node.cost if tier < 0 else node.cost + self._editor.tiers[tier][0]
        heappush(self._waiting, (cost, -node.position, next(self._order), tier, node))


def in_doubt(path: list[Node]) -> set[Node]:
    """The nodes of a path for which another of the same cost writes something else."""
    index = {node: number for number, node in enumerate(path)}
    doubted: set[Node] = set()
    for node in path:
        for rival in node.rivals:
            theirs = [rival]
            while (fork := theirs[-1].before) and fork not in index:
                theirs.append(fork)
            assert fork, "all paths have one root"
            ours = path[index[fork] + 1 : index[node] + 1]
            if _written(ours) != _written(theirs[::-1]):
                doubted.update(ours)
    return doubted


def _written(nodes: list[Node]) -> list[str]:
    return "".join(node.edit.written for node in nodes).split()
