"""YAML as people write it. A value stays text until the field that takes it says what it is."""

import re
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CONFIG_BYTES
from unmasklab.runtime.files import read_text

_TAG = "tag:yaml.org,2002:"


class _Scientific(float):
    """Such as 1e4, which a whole-number field takes too, and a text field as it was written."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node | tuple[yaml.Node, yaml.Node]) -> int:
            if isinstance(node, yaml.ScalarNode):
                return 1 + len(node.value)
            return 1 + sum(map(size, node if isinstance(node, tuple) else node.value))

        if size(node) > 2 * MAX_CONFIG_BYTES:
            raise yaml.MarkedYAMLError(problem=f"its aliases expand past the limit of {2 * MAX_CONFIG_BYTES:,} bytes")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """A key without a value is left out."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items() if value is not None}

    def construct_scientific(self, node: yaml.ScalarNode) -> float:
        number = _Scientific(node.value)
        number.text = node.value
        return number


# YAML's own rules read 016 as 14, the name 1.10 as 1.1, and 1e-3 as text.
_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "merge": "<<",
    "int": "0|-?[1-9][0-9]*",
    "float": r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_TAG + "float", _Loader.construct_scientific)


def _only_document(text: str) -> Any:
    """An empty one does not count, such as a last `---` starts."""
    documents = [node for node in yaml.compose_all(text, _Loader) if node.tag != _TAG + "null"]
    if len(documents) > 1:
        raise yaml.MarkedYAMLError(
            problem="a second YAML document begins here, after `---`; join the two, or give each a file of its own",
            problem_mark=documents[1].start_mark,
        )
    return _Loader("").construct_document(documents[0]) if documents else None


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        return _only_document(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        mend = "; its no-break spaces (U+00A0) may be the cause, so make them plain" if "\xa0" in text else ""
        raise InputError(f"{path}{line}: {error.problem}{mend}") from None
    # PyYAML lets these through where a value does not fit its explicit tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
