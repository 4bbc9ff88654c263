"""The pages' templates. Whatever is put into them is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from unmasklab.runtime.outputs import FileKind

TEMPLATES = Environment(
    loader=PackageLoader("unmasklab.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
PAGE = FileKind("page", lambda path: b"<footer>\nMade by unmasklab." in path.read_bytes().replace(b"\r", b""))
