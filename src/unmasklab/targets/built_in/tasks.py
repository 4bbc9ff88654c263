"""The field's tasks: ParallelBench's waiting line (arXiv 2510.04767), Latin squares and 4 × 4 Sudoku."""

from abc import abstractmethod
from functools import cache
from string import ascii_letters
from typing import ClassVar, Self

from pydantic import Field, model_validator

from unmasklab.core.limits import MAX_LATIN, MAX_SHUFFLE
from unmasklab.core.specs import Options
from unmasklab.languages.automaton import Automaton
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary

NEWCOMER, ARROW = "*", ">"


class TaskOptions(Options):
    first: ClassVar[str] = "n"

    def load(self, name: str) -> Grammar:
        return _build(self, name)

    @abstractmethod
    def build(self, name: str) -> Grammar: ...


@cache
def _build(task: TaskOptions, name: str) -> Grammar:
    return task.build(name)


class WaitingLine(TaskOptions):
    """A line of `n` people, abc…, is given, and a string is the answer alone.

    With `names`, the line is any `n` of that many people, and stands before the answer as its prompt: `cab>…`.
    """

    n: int = Field(ge=1, le=len(ascii_letters))
    names: int | None = Field(default=None, le=len(ascii_letters))
    extra: ClassVar[str] = ""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.names is not None and self.names < self.n:
            raise ValueError(f"a line of {self.n} needs at least {self.n} names, not {self.names}")
        return self

    def owed(self, line: str) -> str:
        """What the answer must still hold when it begins."""
        return line

    @abstractmethod
    def after(self, owed: str, person: str) -> str | None:
        """What it must hold after `person`; None if that person cannot come next."""

    @abstractmethod
    def answers(self, line: str, answer: str) -> bool:
        """The rule, written apart from the automaton."""

    def build(self, name: str) -> Grammar:
        people, prompted = ascii_letters[: self.names or self.n], self.names is not None

        def step(state: tuple[bool, str], symbol: str) -> tuple[bool, str] | None:
            answering, line = state
            if answering:
                owed = self.after(line, symbol)
                return None if owed is None else (True, owed)
            if len(line) == self.n:
                return (True, self.owed(line)) if symbol == ARROW else None
            return (False, line + symbol) if symbol in people and symbol not in line else None

        def rule(text: str) -> bool:
            line, _, answer = text.partition(ARROW) if prompted else (people, "", text)
            return len(line) == len(set(line) & set(people)) == self.n == len(answer) and self.answers(line, answer)

        alphabet = people + self.extra + (ARROW if prompted else "")
        start = (False, "") if prompted else (True, self.owed(people))
        return Grammar(
            name=name,
            vocabulary=Vocabulary.of(alphabet),
            definition=Automaton(alphabet, start, step, lambda state: state == (True, "")),
            rule1=rule,
            length=2 * self.n + 1 if prompted else self.n,
            prompts=f"prefix:{self.n + 1}" if prompted else None,
        )


class Copy(WaitingLine):
    def after(self, owed: str, person: str) -> str | None:
        return owed[1:] if owed.startswith(person) else None

    def answers(self, line: str, answer: str) -> bool:
        return answer == line


class Shuffle(WaitingLine):
    """Any order, the given one too."""

    n: int = Field(ge=1, le=MAX_SHUFFLE)

    def owed(self, line: str) -> str:
        return "".join(sorted(line))

    def after(self, owed: str, person: str) -> str | None:
        return owed.replace(person, "") if person in owed else None

    def answers(self, line: str, answer: str) -> bool:
        return sorted(answer) == sorted(line)


class Replace(WaitingLine):
    """A newcomer takes the place of any one person."""

    extra: ClassVar[str] = NEWCOMER

    def owed(self, line: str) -> str:
        return line + NEWCOMER

    def after(self, owed: str, person: str) -> str | None:
        if person == NEWCOMER:
            return owed[1:-1] if len(owed) > 1 and owed.endswith(NEWCOMER) else None
        return owed[1:] if owed.startswith(person) else None

    def answers(self, line: str, answer: str) -> bool:
        return [new for old, new in zip(line, answer, strict=True) if new != old] == [NEWCOMER]


class Latin(TaskOptions):
    """A grid, row by row, with each digit once in each row and column."""

    n: int = Field(ge=1, le=MAX_LATIN)
    #: The cells that a prompt gives, from a random grid.
    clues: int = Field(default=0, ge=0)
    #: Whether the clues must leave one solution.
    unique: bool = False

    @model_validator(mode="after")
    def _check_clues(self) -> Self:
        if self.clues >= self.n**2 or (self.unique and not self.clues):
            raise ValueError(f"clues is {self.clues}, but a puzzle has from 1 to {self.n**2 - 1}")
        return self

    def groups(self) -> list[list[int]]:
        """The cells that must differ."""
        rows = [list(range(top, top + self.n)) for top in range(0, self.n**2, self.n)]
        return rows + [list(column) for column in zip(*rows, strict=True)]

    def build(self, name: str) -> Grammar:
        digits, groups, cells = "123456789"[: self.n], self.groups(), self.n**2
        # A state is the next cell, and a bit for each digit that each group has used.
        fields = [[self.n * index for index, group in enumerate(groups) if cell in group] for cell in range(cells)]
        bits = [sum(1 << field for field in of_cell) for of_cell in fields]

        def step(state: tuple[int, int], digit: str) -> tuple[int, int] | None:
            cell, used = state
            if cell == cells or used & (taken := bits[cell] << digits.index(digit)):
                return None
            return cell + 1, used | taken

        def rule(text: str) -> bool:
            return len(text) == cells and all({text[cell] for cell in group} == set(digits) for group in groups)

        return Grammar(
            name=name,
            vocabulary=Vocabulary.of(digits),
            definition=Automaton(digits, (0, 0), step, lambda state: state[0] == cells),
            rule1=rule,
            length=cells,
            prompts=self._prompts(),
        )

    def _prompts(self) -> str | None:
        if not self.clues:
            return None
        return f"keep:{self.clues},unique=true" if self.unique else f"keep:{self.clues}"


class Sudoku(Latin):
    """And once in each 2 × 2 box."""

    n: int = Field(default=4, ge=4, le=4)
    first: ClassVar[str] = "clues"

    def groups(self) -> list[list[int]]:
        return super().groups() + [[corner + cell for cell in (0, 1, 4, 5)] for corner in (0, 2, 8, 10)]
