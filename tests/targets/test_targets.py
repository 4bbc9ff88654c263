"""Each kind of weighted target, from its file or spec to the oracle's answers, against enumeration and NLTK."""

import json
from collections import Counter
from functools import cache
from itertools import pairwise, product
from math import prod
from pathlib import Path

import numpy as np
import pytest
from reference import MASK
from support import oracle_of

import unmasklab as ul
from unmasklab.metrics.likelihood import all_valid
from unmasklab.targets import corpus, ngram_fit
from unmasklab.targets.weighted import NGram, WeightedAutomaton

RNG = np.random.default_rng(0)
FIRST, MOVES, EMITS, END = RNG.random(3), RNG.random((3, 3)), RNG.random((3, 4)), RNG.random(3)
ARCS = [("p", "x", "p", 0.5), ("p", "x", "q", 2.0), ("q", "yy", "p", 0.25), ("q", None, "r", 3.0), ("r", "x", "r", 0.1)]
TEXT = "abcab\nbba\n\ncabacc\nab\n"
PCFG = """\
# Where a PP attaches is ambiguous.
S -> NP VP [1.0]
NP -> NP PP [0.2] | 'we' [0.5] \\
    | "fish" [0.3]
VP -> V NP [0.5] | VP PP [0.3] | V [0.2]
V -> 'fish' [0.6] | 'see' [0.4]
PP -> 'with' NP [1.0]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, text):
    Path(name).write_bytes(text.encode())
    return name


def check_against(source, length, weigh):
    """`weigh` gives the weight of a tuple of symbols. Every string's probability, and marginals under prompts."""
    oracle = oracle_of(source, length)
    vocabulary = oracle.grammar.vocabulary
    strings = [string for size in range(1, length + 1) for string in product(vocabulary.ids, repeat=size)]
    canvases = vocabulary.canvases([vocabulary.separator.join(string) for string in strings], length)
    p = np.array([weigh(string) for string in strings], float)
    p /= p.sum()
    np.testing.assert_allclose(np.exp(oracle.log_prob(canvases)), p, rtol=1e-9, atol=0)
    rng = np.random.default_rng(1)
    for drawn in rng.choice(canvases, 6, p=p):
        prompt = np.where(rng.random(length + 2) < 0.6, MASK, drawn)
        given = p * ((canvases == prompt) | (prompt == MASK)).all(axis=1)
        expected = np.tensordot(given / given.sum(), np.eye(oracle.vocab_size)[canvases], 1)
        np.testing.assert_allclose(oracle.marginals([prompt])[0], expected, atol=1e-9)
        if not oracle.ambiguous:
            assert np.exp(oracle.log_prob(oracle.likeliest(prompt))[0]) == pytest.approx(given.max(), rel=1e-9)
    return oracle


def saved(suffix, **arrays):
    if suffix == "npz":
        np.savez("arrays.npz", **{key: value for key, value in arrays.items() if value is not None})
    else:
        written("arrays.json", json.dumps(arrays, default=np.ndarray.tolist))
    return f"arrays.{suffix}"


@pytest.mark.parametrize("end", [None, END])
@pytest.mark.parametrize("form", ["python", "npz", "json"])
def test_a_markov_chain(form, end):
    arrays = {"initial": FIRST, "transitions": MOVES, "end": end, "symbols": ["sun", "fog", "rain"]}

    def weigh(string):
        states = [arrays["symbols"].index(symbol) for symbol in string]
        last = len(string) == 4 if end is None else end[states[-1]]
        return FIRST[states[0]] * prod(MOVES[pair] for pair in pairwise(states)) * last

    oracle = check_against(ul.targets.markov_chain(**arrays) if form == "python" else saved(form, **arrays), 4, weigh)
    assert oracle.grammar.vocabulary.ids == {"sun": 0, "fog": 1, "rain": 6}
    assert all_valid(oracle)


@pytest.mark.parametrize("end", [None, END])
@pytest.mark.parametrize("form", ["python", "npz"])
def test_an_hmm(form, end):
    def weigh(string):
        return sum(
            FIRST[path[0]]
            * prod(MOVES[pair] for pair in pairwise(path))
            * prod(EMITS[state, int(symbol)] for state, symbol in zip(path, string, strict=True))
            * (len(string) == 3 if end is None else end[path[-1]])
            for path in product(range(3), repeat=len(string))
        )

    arrays = {"initial": FIRST, "transitions": MOVES, "emissions": EMITS, "end": end}
    assert all_valid(check_against(ul.targets.hmm(**arrays) if form == "python" else saved(form, **arrays), 3, weigh))


@pytest.mark.parametrize("form", ["python", "json", "npz"])
def test_a_weighted_automaton(form):
    end = {"p": 1.0, "r": 0.5}

    def weigh(string, state="p"):
        total = 0 if string else end.get(state, 0)
        for source, symbol, target, weight in ARCS:
            if source == state and (symbol is None or string[:1] == (symbol,)):
                total += weight * weigh(string[symbol is not None :], target)
        return total

    if form == "npz":
        numbers = {"p": 0, "q": 1, "r": 2, "x": 0, "yy": 1, None: -1}
        arcs = np.array([[numbers.get(part, part) for part in arc] for arc in ARCS])
        source = saved(form, initial=[1, 0, 0], arcs=arcs, end=[1, 0, 0.5], symbols=["x", "yy"])
    else:
        arrays = {"initial": {"p": 1}, "arcs": ARCS, "end": end}
        source = ul.targets.weighted_automaton(**arrays) if form == "python" else saved(form, **arrays)
    assert not all_valid(check_against(source, 5, weigh))


def interpolated(passages, order, smoothing):
    """P(symbol | history), straight from the definition."""
    counts = Counter(
        (passage[place - size : place], passage[place])
        for passage in passages
        for place in range(passage.startswith("^"), len(passage))
        for size in range(min(order - 1, place) + 1)
    )

    @cache
    def probability(symbol, history):
        followers = {after: count for (before, after), count in counts.items() if before == history}
        spare = smoothing * len(followers) if history else 0
        lower = probability(symbol, history[1:]) if history else 0
        return (followers.get(symbol, 0) + spare * lower) / (sum(followers.values()) + spare) if followers else lower

    return lambda symbol, history: probability(symbol, history[max(0, len(history) - order + 1) :])


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(("order", "smoothing"), [(1, 1), (2, 0), (3, 1), (3, 0), (4, 0.3)])
def test_an_ngram_as_a_table_and_as_arcs(monkeypatch, order, smoothing, lines, dense):
    monkeypatch.setattr(ngram_fit, "ENTRIES_PER_ARC", 10**6 * dense)
    probability = interpolated([f"^{line}$" for line in TEXT.split()] if lines else [TEXT], order, smoothing)

    def weigh(string):
        text = "^" * lines + "".join(string) + "$" * lines
        steps = (probability(text[place], text[:place]) for place in range(lines, len(text)))
        return prod(steps) * (lines or len(string) == 5)

    spec = f"ngram:file={written(f'{dense}.txt', TEXT)},order={order},smoothing={smoothing},lines={lines}"
    oracle = check_against(spec, 5, weigh)
    assert isinstance(oracle.grammar.definition, NGram if dense or order == 1 else WeightedAutomaton)
    assert (all_valid(oracle), oracle.ambiguous) == (smoothing > 0, False)


def test_the_default_smoothing_is_nltks_witten_bell():
    from nltk.lm import WittenBellInterpolated
    from nltk.util import everygrams

    text = "the cat saw the dog and the dog saw a cat and the cat ran and a dog saw the cat saw"
    model = WittenBellInterpolated(3)
    model.fit([everygrams(text.split(), max_len=3)], text.split())

    def weigh(string):
        return prod(model.score(word, string[:place][-2:]) for place, word in enumerate(string)) * (len(string) == 4)

    check_against(ul.targets.ngram(text, by="words"), 4, weigh)


@pytest.mark.parametrize(
    ("options", "text", "symbols"),
    [
        ("by=words", "Don't stop, don't! हिन्दी <unk>", ["!", ",", "<unk>", "Don't", "don't", "stop", "हिन्दी"]),
        ("by=words,vocab=3", "b a c a b a d", ["<unk>", "a", "b"]),
        ("vocab=3", "bacabad", ["a", "b", "\ufffd"]),
        ("by=python", "if x:  # no\n  f'{1}'\n", [":", "DEDENT", "INDENT", "NAME", "NEWLINE", "STRING", "if"]),
        ("by=python,lines=true", "f(\n1)\n", ["(", ")", "NAME", "NUMBER"]),
    ],
)
def test_what_an_ngrams_symbols_are(options, text, symbols):
    assert list(ul.load_grammar(f"ngram:file={written('t.txt', text)},{options}").vocabulary.ids) == symbols


def test_an_ngram_over_a_tokenizers_pieces():
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "un": 1, "##mask": 2, "mask": 3}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)
    tokenizer.save("tokenizer.json")
    spec = f"ngram:file={written('t.txt', 'unmask mask unmask')},order=2,smoothing=0,tokenizer=."
    shares = {("un", "##mask"): 2, ("##mask", "mask"): 2, ("mask", "un"): 1}
    check_against(spec, 2, lambda string: shares.get(string, 0))


def test_the_shipped_target_is_a_trigram_over_32_kinds_of_token_with_its_texts_fingerprint():
    shipped, again = ul.load_grammar("STDLIB"), ul.targets.ngram(corpus.stdlib_text(), by="python", vocab=32)
    assert (shipped.name, len(shipped.vocabulary.ids), shipped.fingerprint) == ("stdlib", 32, again.fingerprint)
    oracle = ul.Oracle(shipped, 5)
    row = oracle.marginals([shipped.vocabulary.parse("def NAME _ NAME )", 5)])[0, 3]
    assert row[shipped.vocabulary.ids["("]] > 0.99


def test_a_pcfg_gives_nltks_inside_probabilities():
    import nltk

    parser, ambiguous = nltk.InsideChartParser(nltk.PCFG.fromstring(PCFG)), ["we", "see", "fish", "with", "fish"]
    assert len(list(parser.parse(ambiguous))) == 2

    def weigh(string):
        # The parser is slow, and every sentence begins with a noun.
        return string[0] in ("we", "fish") and sum(tree.prob() for tree in parser.parse(string))

    oracle = check_against(written("g.pcfg", PCFG), 5, weigh)
    sentence = oracle.grammar.vocabulary.canvases([" ".join(ambiguous)], 5)
    assert np.exp(oracle.log_count(sentence)[0]) == pytest.approx(weigh(ambiguous), rel=1e-9)


def test_a_pcfg_with_a_start_empty_rules_and_a_cycle_of_unit_rules():
    text = "%start T\nA -> 'a' A [0.5] | [0.25] | '' [0.25]  # any a\nT -> T [0.5] | A 'b' [1e-3] | 'a' [2e-3]"
    shares = {"b": 0.5, "ab": 0.25, "aab": 0.125, "a": 2}
    check_against(ul.targets.pcfg(text), 3, lambda string: shares.get("".join(string), 0))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "ab\nb\nab\nab\nabba\n"),
        ("l.txt", "\ufeffab \r\n\r\nb\r\nab\r\nab\r\nabba"),
        ("l.csv", "ab,3\nb,1\nabba,1\naa,0\n"),
        ("l.csv", "text\nab\nb\nab\nab\nabba\n"),
        ("l.csv", '\ufeffsep=;\r\nWeight;Note;String;\r\n1,5;"x;y";ab;\r\n;;;\r\n0,5;;b;\r\n0,5;;abba;\r\n'),
        ("l.TSV", "My list\n\nphrase\tcount\nab\t2\nb\t1\nab\t1\nabba\t1\n"),
    ],
)
def test_a_list_of_strings_as_people_save_it(name, text):
    check_against(written(name, text), 3, lambda string: {"ab": 3, "b": 1}.get("".join(string), 0))


def test_a_semicolon_may_end_every_string():
    check_against(written("l.csv", "a;,10\nb;,9\n"), 2, lambda string: {"a;": 10, "b;": 9}.get("".join(string), 0))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "ab\t9\ncd\t1\n", "name it .tsv"),
        ("l.csv", "My list\nstring\nab\n", "line 2 seems to be the header"),
        ("c.json", '{"initial": [1, 1e-400], "transitions": [[1, 1], [1, 1]]}', "too small for a float"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(name, text, message):
    with pytest.raises(ul.InputError, match=message):
        ul.load_grammar(str(written(name, text)))


def test_letters_that_spell_a_special_tokens_name_stay_letters():
    oracle = ul.Oracle(ul.targets.strings(["videos", "vid", "paddle"]), 6)
    drawn = oracle.sample(3, prompts=["videos", "paddle", "vidEOS"])
    assert oracle.grammar.vocabulary.contents(drawn) == ["videos", "paddle", "vid"]


def test_a_list_of_sentences_by_words():
    weights = {"good morning": 2, "good  night": 1e-300, "<EOS>": 1}
    shares = {("good", "morning"): 2, ("good", "night"): 1e-300, ("\\<EOS>",): 1}
    check_against(ul.targets.strings(weights, by="words"), 2, lambda string: shares.get(string, 0))
    assert ul.load_grammar(f"strings:{written('l.txt', 'a b')},by=WORDS").name == "strings:file=l.txt,by=words"


def test_a_target_in_a_python_file_follows_its_edits():
    source = "import unmasklab as ul\nmine = ul.targets.strings({{'a': 1, 'b': {}}})\n"
    fingerprints = set()
    for weight in (3, 4):
        name = written("t.py", source.format(weight)) + ":mine"
        grammar = check_against(name, 1, lambda string, weight=weight: weight if string == ("b",) else 1).grammar
        assert ul.load_grammar(grammar.name) is grammar
        fingerprints.add(grammar.fingerprint)
    assert len(fingerprints) == 2


def test_one_spelling_and_a_fingerprint_that_follows_the_law():
    written("a, b.txt", TEXT)
    grammar = ul.load_grammar("NGram: Order = 2 , smoothing=1.0, file=a, b.txt")
    assert grammar.name == "ngram:file=a, b.txt,order=2"
    assert ul.load_grammar(grammar.name) is grammar
    assert ul.load_grammar("ngram:a, b.txt").fingerprint != grammar.fingerprint
    written("a, b.txt", "\ufeff" + TEXT.replace("\n", "\r\n"))
    assert ul.load_grammar(grammar.name).fingerprint == grammar.fingerprint
    written("a, b.txt", TEXT + "a")
    assert ul.load_grammar(grammar.name).fingerprint != grammar.fingerprint


def test_words_go_to_text_and_back():
    vocabulary = ul.targets.markov_chain([1] * 4, np.ones((4, 4)), symbols=["New York", "_", "?", "a"]).vocabulary
    canvas = vocabulary.parse("New␣York <mask> _ ? __ a <EOS>", 8)
    assert canvas.tolist() == [3, 0, MASK, 1, 6, MASK, MASK, 7, 2, MASK]
    assert (vocabulary.parse(vocabulary.show(canvas), 8) == canvas).all()
    assert vocabulary.contents(canvas[None]) == ["New␣York _ ? a"]
    assert len(set(map(len, vocabulary.marks(canvas)))) == 1


CHAIN = '{"initial": [1, 1], "transitions": [[1, %s], [1, 1]]%s}'


@pytest.mark.parametrize(
    ("spec", "text", "message"),
    [
        ("g.pcfg", "S -> 'a' [1]\n\nS -> 'b' [-0.5]", "g.pcfg: line 3: the weight is '-0.5'"),
        ("g.pcfg", "S -> 'a' [nan]", "line 1: the weight is 'nan'"),
        ("g.pcfg", "S -> 'a' [1e-999]", "too small"),
        ("g.pcfg", "S -> Loop [1]\nLoop -> Loop [1.0] | 'a' [0.5]", "Loop"),
        ("g.pcfg", "S -> 'a' [0.5] | 'b'", "line 1: an alternative of S has no weight"),
        ("g.pcfg", "S -> 'a' [0.5] 'b' [0.5]", "follows a weight"),
        ("g.pcfg", "S -> a [1]", "line 1: a has no rule"),
        ("g.pcfg", "S -> ‘a’ [1]", "straight quotes"),
        ("g.pcfg", "S: 'a'", "is no rule"),
        ("g.pcfg", "%start T\nS -> 'a'", "T has no rule"),
        ("g.pcfg", "# nothing", "no terminal"),
        ("l.txt", " \n", "l.txt: the list is empty"),
        ("l.csv", "a,1\nb,-2", "l.csv: line 2: the weight is '-2'"),
        ("l.csv", "a,1\nb,NaN", "line 2: the weight is 'NaN'"),
        ("l.csv", "a,1\nb", "line 2: the weight is ''"),
        ("l.csv", "a\nb,1", "line 2 has more columns"),
        ("l.csv", "a,1,2", "name two columns"),
        ("l.csv", "text,label\na,1", "name two columns"),
        ("l.csv", "a;1.200\nb;2,5", "two ways"),
        ("l.csv", "a,1\nb,2\nTotal,3", "line 3 seems to be the total"),
        ("l.csv", 'a,"1,234"', "two ways"),
        ("l.csv", 'a,1\n"b,1', "not CSV"),
        ("c.json", CHAIN % (-1, ""), "c.json: transitions[0, 1] is -1.0"),
        ("c.json", CHAIN % ("NaN", ""), "transitions[0, 1] is nan"),
        ("c.json", CHAIN % (1, ', "symbols": ["a"]'), "1 names, but the weights are for 2"),
        ("c.json", CHAIN % (1, ', "symbols": ["a", "a"]'), "'a' is empty or stands twice"),
        ("c.json", CHAIN % (1, ', "emission": []'), "did you mean 'emissions'"),
        ("c.json", '{"initial": [1]}', "'transitions' is missing"),
        ("c.json", '{"initial": {"z": 1}, "arcs": [["p", "a", "p", 1]]}', "the state 'z', which no arc has"),
        ("c.json", '{"initial": [1], "arcs": [[0, "a", 0, -1]]}', "arcs[0]: the weight is -1"),
        ("c.json", '{"initial": [1], "arcs": [[0, "a", 0]]}', "arcs[0] is"),
        ("c.json", "{", "c.json, line 1 is not valid JSON"),
        ("c.npz", "text", "numpy.savez"),
        ("ngram:file=t.txt", "", "the corpus is empty"),
        ("ngram:file=t.txt", " \n\n", "the corpus is empty"),
        ("ngram:file=t.txt,order=0", "ab", "order is '0'"),
        ("ngram:file=t.txt,order=2.5", "ab", "order is '2.5'"),
        ("ngram:file=t.txt,smoothing=-1", "ab", "smoothing is '-1'"),
        ("ngram:file=t.txt,ordre=2", "ab", "did you mean 'order'"),
        ("ngram:file=t.txt,by=python", "x = (\n", "is not Python"),
        ("ngram:file=t.txt,tokenizer=.", "ab", "the folder . has no tokenizer.json; write one with"),
        ("ngram:file=t.txt,tokenizer=absent.json", "ab", "cannot read absent.json"),
        ("ngram:file=absent.txt", "", "cannot read absent.txt"),
        ("ngram", "", "'file' is missing"),
        ("stdlib:by=words,vocab=5000,order=4", "", "past the limit"),
        ("shuffle:n=17", "", "less than or equal to 16"),
        ("copy:n=3,names=2", "", "at least 3 names"),
        ("sudoku:clues=16", "", "from 1 to 15"),
        ("sudok", "", "did you mean 'sudoku'"),
    ],
)
def test_bad_input_is_refused_with_the_line_or_name_at_fault(spec, text, message):
    written("t.txt" if ":" in spec else spec, text)
    with pytest.raises(ul.InputError) as refused:
        ul.load_grammar(spec)
    assert message in str(refused.value)
