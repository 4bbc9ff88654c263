"""Answers with what they cost, and their place in the harness's cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

#: Starts each of our keys, and names the format of what is stored under it.
OURS = "unmasklab/1/"


class Answer(NamedTuple):
    #: What the harness is given.
    value: Any
    passes: int
    tokens: int
    seconds: float
    #: Whether the start of its prompt was left out.
    truncated: bool = False
    #: Whether its text used up `max_gen_toks`.
    at_limit: bool = False
    #: Whether it came from the cache.
    resumed: bool = False


class SavedAnswers:
    """The database of `--use_cache`, under keys that also name all that decides an answer.

    The harness's keys name only the request. They would serve one decoder's answers to another, and one draw to all
    repeats of a request. So its own look-ups are made to miss, and each request comes to us.
    """

    def __init__(self, database: Any, setup: str) -> None:
        self._database, self._prefix = database, f"{OURS}{setup}/"
        # In SQL, no key equals NULL. The copies that the harness stores there are cleared by the next run.
        database.encode_key = lambda key: key if key.startswith(OURS) else None
        database.conn.execute(f'DELETE FROM "{database.tablename}" WHERE key IS NULL')
        database.commit()

    def get(self, key: str) -> Answer | None:
        stored = self._database.get(self._prefix + key)
        return None if stored is None else Answer(**stored)._replace(resumed=True)

    def put(self, key: str, answer: Answer) -> None:
        self._database[self._prefix + key] = answer._asdict()


def cost_of(answers: Sequence[Answer]) -> dict[str, Any]:
    """A resumed answer counts with what it cost when it was made."""
    passes, tokens = sum(answer.passes for answer in answers), sum(answer.tokens for answer in answers)
    seconds = sum(answer.seconds for answer in answers)
    return {
        "requests": len(answers),
        "passes": passes,
        "passes_per_request": passes / len(answers),
        "tokens": tokens,
        "seconds": seconds,
        "tokens_per_second": tokens / seconds if seconds else 0.0,
        "at_limit": sum(answer.at_limit for answer in answers),
        "truncated": sum(answer.truncated for answer in answers),
        "resumed": sum(answer.resumed for answer in answers),
    }
