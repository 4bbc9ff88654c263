"""A constraint on a tokenizer's tokens, for any decoding loop."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from unmasklab.constraints.constraint import KEPT, Constraint, ConstraintNotice, JsonSchema, load_constraint
from unmasklab.constraints.emptiness import has_members, is_emptied
from unmasklab.constraints.mending.mender import Unmendable, mend_text
from unmasklab.constraints.tokens.lattice import Lattice, WeighedSlots
from unmasklab.constraints.tokens.lexicon import read_lexicon
from unmasklab.constraints.tokens.writer import DeadEnd, Writer
from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.sampling import Sampler

# Below this, the weights of tokens that a constraint may force would sink to their floor. The limit is greedy.
LEAST_TEMPERATURE = 0.05
# The latest completions that a guard remembers, so that the slots which a caller kept of one can always be completed.
MAX_REMEMBERED = 4_096
# The slots that an error quotes before the one at fault.
SHOWN = 8

_writer = lru_cache(maxsize=KEPT)(Writer)


class TokenGuard:
    """Fills the masks of a span with tokens that make a valid text together.

    The text ends at the span's first end token, or with the span. Give exactly one constraint.

    Parameters
    ----------
    tokenizer
        A Hugging Face tokenizer: byte-level BPE or SentencePiece.
    mask_id
        The token of a masked slot. By default the tokenizer's.
    end_ids
        The tokens that end a text. By default the tokenizer's end-of-text and separator tokens.
    regex
        A pattern that the text must match as a whole, as by `re.fullmatch`.
    json_schema
        A JSON Schema as a dict, a JSON string or a file; or a pydantic model, a type or a `TypeAdapter`.
    grammar
        A Lark file, or a grammar's text.
    choices
        The texts to choose among, just as they are spelt. After a word, a label needs its leading space.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        mask_id: int | None = None,
        end_ids: Iterable[int] | int | None = None,
        regex: str | None = None,
        json_schema: JsonSchema | None = None,
        grammar: str | os.PathLike[str] | None = None,
        choices: Iterable[str] | None = None,
    ) -> None:
        if not hasattr(tokenizer, "get_added_vocab"):
            raise InputError(f"a TokenGuard needs a Hugging Face tokenizer, not {tokenizer!r:.80}")
        constraint = load_constraint(regex=regex, json_schema=json_schema, grammar=grammar, choices=choices)
        if constraint is None:
            raise InputError("a TokenGuard needs a constraint; give regex=, json_schema=, grammar= or choices=")
        mask_id = tokenizer.mask_token_id if mask_id is None else mask_id
        if end_ids is None:
            end_ids = {tokenizer.eos_token_id, tokenizer.sep_token_id} - {None}
        ends = list(end_ids) if isinstance(end_ids, Iterable) else [end_ids]
        if not all(isinstance(token, Integral) and int(token) >= 0 for token in [mask_id, *ends]) or mask_id in ends:
            raise InputError(f"mask_id and end_ids must be distinct token ids, but are {mask_id!r} and {ends!r:.80}")
        self._hold_to(constraint, tokenizer, int(mask_id), map(int, ends))

    @classmethod
    def of(cls, constraint: Constraint, tokenizer: Any, mask_id: int, end_ids: Iterable[int]) -> "TokenGuard":
        # For the package itself, whose constraint is loaded and whose ids are checked.
        guard = cls.__new__(cls)
        guard._hold_to(constraint, tokenizer, mask_id, end_ids)
        return guard

    def _hold_to(self, constraint: Constraint, tokenizer: Any, mask_id: int, end_ids: Iterable[int]) -> None:
        self.tokenizer, self.mask_id, self.end_ids = tokenizer, mask_id, tuple(sorted(set(end_ids)))
        # Validators would turn down the stand-in texts by which a guard knows that a span can be completed.
        self.writer = _writer(constraint.unvalidated or constraint, read_lexicon(tokenizer, self.mask_id, self.end_ids))
        self._remembered: deque[Ints] = deque(maxlen=MAX_REMEMBERED)
        if lacking := [text for text in dict.fromkeys(constraint.listed) if not self.writer.lexicon.can_spell(text)]:
            more = f" and {len(lacking) - 10} more" if len(lacking) > 10 else ""
            named = ", ".join(map(repr, lacking[:10])) + more
            fate = "never chosen" if constraint.notation == "choices" else "written only with escapes, if at all"
            warnings.warn(f"the tokenizer cannot spell {named}: {fate}", ConstraintNotice, stacklevel=3)

    @property
    def fewest_tokens(self) -> int:
        """The length of the shortest valid text that the guard has found."""
        return len(self.writer.shortest)

    def check_fits(self, slots: int) -> None:
        """Raise an `InputError` if a span of `slots` is too short for any valid text, with the least that would do."""
        if self.fewest_tokens > slots:
            raise InputError(
                f"the shortest text that the constraint accepts takes {self.fewest_tokens} tokens, but the span has "
                f"{slots}; raise --max-new-tokens to at least {self.fewest_tokens}"
            )

    def text(self, ids: Annotated[Tensor | Ints | Sequence[int], "span"]) -> str:
        """The text of one span's tokens, up to its first end token, from the very bytes that the constraint read."""
        tokens = ids.tolist() if isinstance(ids, Tensor) else ids
        return self.writer.lexicon.bytes_of(tokens).decode(errors="replace")

    def draw(
        self,
        logits: Annotated[Tensor, "batch span vocab"],
        ids: Annotated[Tensor, "batch span"],
        temperature: float = 0,
    ) -> Annotated[Tensor, "batch span"]:
        """Fill every mask, so that each row is valid as a whole. Keep the slots that you like, and call it again.

        Parameters
        ----------
        logits
            The model's logits at the span's slots, on any device.
        ids
            The span's tokens, of which those that are not masks stay. No end token is put before their text.
        temperature
            0 is greedy: if the likeliest tokens are valid, they come back unchanged. Others draw on torch's seed.

        Returns
        -------
        Tensor
            Like `ids`, without masks. The slots after an end token are no part of the text.

        Raises
        ------
        InputError
            If no valid text is found that completes a row. It names the row and the slot.
        """
        self._check(logits, ids, temperature)
        tokens, greedy = ids.cpu().numpy().astype(np.int64), temperature < LEAST_TEMPERATURE
        rng = np.random.default_rng(0 if greedy else int(torch.randint(2**62, ())))
        for row, given in enumerate(tokens):
            masked = given == self.mask_id
            slots = torch.as_tensor(np.flatnonzero(masked), device=logits.device)
            # A copy, in which the mask can be banned.
            rows = logits[row].detach().index_select(0, slots).float()
            rows[:, self.mask_id : self.mask_id + 1] = -torch.inf
            if not rows.amax(dim=1).isfinite().all():
                raise InputError(f"the logits of row {row} hold NaN or +inf, or ban every token of a slot")
            filled = self._fill(rows if greedy else rows.div_(min(temperature, 1e30)), given, greedy, rng)
            if isinstance(filled, DeadEnd):
                if masked.all():
                    self.check_fits(len(given))
                raise self.no_completion(row, given, filled)
            tokens[row] = filled
            self._remembered.appendleft(filled)
        return torch.as_tensor(tokens, dtype=ids.dtype, device=ids.device)

    def check_width(self, vocab: int) -> None:
        if vocab <= self.writer.lexicon.tokens.max():
            raise InputError(
                f"the logits have {vocab:,} columns, but the tokenizer has ids up to "
                f"{self.writer.lexicon.tokens.max():,}; give the model's own tokenizer"
            )

    def _fill(self, logits: Tensor, given: Ints, greedy: bool, rng: np.random.Generator) -> Ints | DeadEnd:
        """A caller's loop may keep what an earlier draw put after its end. That counts as given text where it can."""
        masked, writer = given == self.mask_id, self.writer
        free, reach = draw_freely(logits, given, self.mask_id, greedy, rng), writer.lexicon.reach(given)
        if writer.is_valid(free, reach):
            return free
        if not masked.any():
            return writer.any_completion(given, masked, reach)
        # A blank span's draw must not depend on earlier ones.
        known = None if masked.all() else latest_completion(self._remembered, given, self.mask_id)
        span = WeighedSlots(given, masked, log_probabilities(logits), reach)
        if known is None or writer.is_valid(known, reach):
            filled = self.complete(span, greedy, rng, known)
            return writer.any_completion(given, masked, reach) if isinstance(filled, DeadEnd) else filled
        if greedy and writer.lexicon.pieces(free) == writer.lexicon.pieces(known):
            return free
        filled = self.complete(span, greedy, rng, None)
        if isinstance(filled, DeadEnd):
            held = writer.lexicon.reach(given[: writer.lexicon.text_length(known)])
            return self.complete(span._replace(reach=held), greedy, rng, known)
        return filled

    def complete(
        self,
        span: WeighedSlots,
        greedy: bool,
        rng: np.random.Generator,
        known: Ints | None,
        first: Lattice | None = None,
    ) -> Ints | DeadEnd:
        # For the package itself. Slots after an end token cost nothing, so in the product `[]` outweighs a long list
        # that has a fence or the wrong quotes. Such a text is mended instead.
        found, lexicon = self.writer.complete(span, greedy, rng, known, first), self.writer.lexicon
        if isinstance(found, DeadEnd) or not self._is_empty(found):
            return found
        likeliest = span.tokens.copy()
        likeliest[span.masked] = np.argmax(span.logs, axis=1)
        written = lexicon.bytes_of(likeliest).decode(errors="replace")
        if not has_members(written) or not is_emptied(self.text(found), written) or self.writer.is_valid(likeliest):
            return found
        fitting = [
            tokens
            for tokens in [*self._placings(written, len(likeliest)), *([] if known is None else [known])]
            if (tokens == span.tokens)[~span.masked].all() and not self._is_empty(tokens)
        ]
        fitting.sort(key=lambda tokens: (tokens != likeliest).sum())
        return next((tokens for tokens in fitting if self.writer.is_valid(tokens, span.reach)), found)

    def _is_empty(self, tokens: Ints) -> bool:
        return self.writer.constraint.notation == "json_schema" and is_emptied(self.text(tokens), "")

    def _placings(self, written: str, slots: int) -> Iterator[Ints]:
        """The mended text after each number of spaces that fits; none if mending would change its content."""
        try:
            mended = mend_text(self.writer.constraint, written)
        except Unmendable:
            return
        if self.end_ids and not any(repair.content or repair.ambiguous for repair in mended.repairs):
            ids, space = (self.tokenizer.encode(text, add_special_tokens=False) for text in (mended.text, " "))
            for spaces in range(slots - len(ids) + 1):
                yield np.array([*space[:1] * spaces, *ids, *self.end_ids[:1] * slots][:slots])

    def no_completion(self, row: int, given: Ints, dead_end: DeadEnd, first_slot: int = 0) -> InputError:
        # For the package itself. `given` is a span that starts at `first_slot` of its row.
        slot, lexicon = dead_end.slot, self.writer.lexicon
        names = [
            "░"
            if token == self.mask_id
            else lexicon.spelt.get(token, b"").decode(errors="replace") or f"<token {token}>"
            for token in given[max(slot - SHOWN, 0) : slot + 1].tolist()
        ]
        return InputError(
            f"found no text that the constraint accepts and that completes the canvas in row {row}: none gets past "
            f"slot {first_slot + slot}, at the end of {''.join(names)!r}; mask or change the tokens there or before it"
        )

    def _check(self, logits: Tensor, ids: Tensor, temperature: float) -> None:
        if not isinstance(logits, Tensor) or not isinstance(ids, Tensor) or ids.is_floating_point():
            raise InputError("draw takes torch tensors: the logits, and then the ids as integers")
        if logits.ndim != 3 or logits.shape[:2] != ids.shape or not ids.shape[1]:
            raise InputError(
                f"the logits must be (batch, span, vocab) and the ids (batch, span), with a slot or more, but they are "
                f"{tuple(logits.shape)} and {tuple(ids.shape)}; cut both to the span"
            )
        if not isinstance(temperature, Real) or not temperature >= 0:
            raise InputError(f"the temperature is {temperature!r}, but must be a number from 0 up")
        self.check_width(logits.shape[2])


def draw_freely(logits: Tensor, given: Ints, mask_id: int, greedy: bool, rng: np.random.Generator) -> Ints:
    """Each masked slot on its own, as if there were no guard."""
    masked, tokens = given[None] == mask_id, given.copy()
    if greedy:
        # On a CPU, NumPy's argmax is ten times as fast.
        best = logits.float().numpy().argmax(axis=1) if logits.is_cpu else logits.argmax(dim=1).cpu().numpy()
        tokens[masked[0]] = best
    elif masked.any():
        tokens[masked[0]] = LogitsPrediction(logits, masked, mask_id).draw(masked, Sampler(), rng)
    return tokens


def log_probabilities(logits: Tensor) -> Any:
    return logits.float().log_softmax(dim=1).cpu().numpy()


def latest_completion(completions: Iterable[Ints], given: Ints, mask_id: int) -> Ints | None:
    """The first of `completions` that has all the given tokens."""
    slots = np.flatnonzero(given != mask_id)
    wanted = given[slots].tobytes()
    return next((one for one in completions if len(one) == len(given) and one[slots].tobytes() == wanted), None)
