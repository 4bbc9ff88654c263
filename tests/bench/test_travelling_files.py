"""A cell's snapshot holds all that it reads, though this process has its target cached."""

import shutil
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.sweep import _with_their_files
from unmasklab.runtime.files import reading_from
from unmasklab.targets import ngrams

SPEC = "ngram:file=text.txt,order=2,tokenizer=model"


def save_tokenizer(*pieces):
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(["[UNK]", *pieces])}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("model/tokenizer.json")


def test_a_tokenizer_travels_without_the_rest_of_its_folder_and_an_edit_is_seen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    Path("model/model.safetensors").write_text("weights")
    Path("text.txt").write_text("unmask mask unmask")
    save_tokenizer("un", "##mask", "mask")
    cell = Cell.of(grammar=SPEC, length=3, decoder="ar").checked()
    ((_, files),), _ = _with_their_files([cell])
    assert set(files.values()) == {Path(name).read_bytes() for name in ("text.txt", "model/tokenizer.json")}
    save_tokenizer("unmask", "mask")
    assert set(ul.load_grammar(SPEC).vocabulary.ids) == {"unmask", "mask"}
    shutil.rmtree("model")
    ngrams._fitted_to_file.cache_clear()
    with reading_from(files):
        assert set(ul.load_grammar(SPEC).vocabulary.ids) == {"un", "##mask", "mask"}


def test_the_standard_librarys_text_is_the_clients():
    ((_, files),), _ = _with_their_files([Cell.of(grammar="stdlib", length=3, decoder="ar")])
    with reading_from(dict.fromkeys(files, b"pass\n")):
        assert set(ul.load_grammar("stdlib").vocabulary.ids) == {"pass", "NEWLINE"}
