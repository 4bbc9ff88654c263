"""A damaged copy of EvalPlus's tasks is refused by its name. Nothing is downloaded."""

import gzip
import json

import pytest
from evalplus.data import humaneval

from unmasklab.core.errors import InputError
from unmasklab.harness.humaneval.tasks import load_tasks

TASK = {"prompt": "", "canonical_solution": "", "entry_point": "f", "base_input": [], "plus_input": [], "atol": 0}
LINES = [json.dumps({"task_id": f"HumanEval/{number}", **TASK}).encode() + b"\n" for number in range(164)]
WHOLE = b"".join(LINES)


@pytest.fixture
def load(tmp_path, monkeypatch):
    def run(content, cached=False):
        path = tmp_path / "copy.jsonl"
        path.write_bytes(content)
        monkeypatch.setattr(humaneval, "HUMANEVAL_OVERRIDE_PATH", None if cached else str(path))
        monkeypatch.setattr(humaneval, "get_dataset_metadata", lambda *_: (None, str(path)))
        return load_tasks()

    return run


@pytest.mark.parametrize(
    "content", [gzip.compress(WHOLE), b"\xef\xbb\xbf" + WHOLE.replace(b"\n", b"\r\n\r\n")], ids=["gzip", "Windows"]
)
def test_a_whole_copy_is_read_however_it_was_saved(load, content):
    assert load(content) == {task["task_id"]: task for task in map(json.loads, LINES)}


@pytest.mark.parametrize(("cached", "mend"), [(True, "delete it"), (False, "set HUMANEVAL_OVERRIDE_PATH")])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:-9], ", line 164 is not valid JSON"),
        (gzip.compress(WHOLE)[:-99], " cannot be unpacked"),
        (b"", " has only 0 of"),
        (LINES[0] + b'{"task_id": "HumanEval/1"}', ", line 2 is no task.*prompt"),
    ],
    ids=["plain", "gzip", "empty", "another kind"],
)
def test_a_damaged_copy_is_named(load, content, message, cached, mend):
    with pytest.raises(InputError, match=f"copy.jsonl{message}.*{mend}"):
        load(content, cached)


def test_a_copy_that_ends_after_a_whole_line_is_noticed(load):
    with pytest.raises(InputError, match="only 80 of HumanEval's 164"):
        load(b"".join(LINES[:80]), cached=True)
    with pytest.warns(UserWarning, match="only 80 of HumanEval's 164"):
        assert len(load(b"".join(LINES[:80]))) == 80
