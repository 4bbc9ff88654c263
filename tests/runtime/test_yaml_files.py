"""A YAML file holds one document."""

import pytest

from unmasklab.core.errors import InputError
from unmasklab.runtime.yaml_files import read_yaml


@pytest.mark.parametrize("text", ["---\na: 1\n", "a: 1\n---\n", "---\n# nothing\n---\na: 1\n...\n", "a: 1\n---\n# end"])
def test_empty_documents_do_not_count(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    assert read_yaml(tmp_path / "a.yaml") == {"a": 1}


def test_a_second_document_is_refused_where_it_begins(tmp_path):
    (tmp_path / "a.yaml").write_text("a: 1\nb: 2\n---\na: 3\n")
    with pytest.raises(InputError, match=r"a\.yaml, line 4: a second YAML document"):
        read_yaml(tmp_path / "a.yaml")
