"""A solution without the prose, the demos and the tests that a model writes around it.

The search starts at the entry point and keeps each statement that makes or changes a name which a kept one uses. For
the entry point `f` in

    cache = {}
    unused = 1
    def f(n): return cache.get(n, n)
    cache[0] = 1
    print(f(3))

the `print` is dropped as a demo. `f` needs `cache`, so both statements on `cache` stay, and `unused` goes.
"""

import ast
import builtins
import symtable
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from unmasklab.harness.humaneval.statements import UNPARSABLE, statements_in

FUNCTIONS, IMPORTS = (ast.FunctionDef, ast.AsyncFunctionDef), (ast.Import, ast.ImportFrom)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
SHOWS_OR_ASKS = {"print", "pprint", "input", "exit", "quit"}
#: These change the interpreter, though no name of the program shows it.
SETTINGS = {"setrecursionlimit", "set_int_max_str_digits", "getcontext", "setcontext"}


@dataclass(frozen=True)
class _Statement:
    node: ast.stmt
    source: str
    #: The global names that it binds, and those that it or its functions use.
    binds: set[str]
    uses: set[str]
    #: The global names that its functions use, and those that they bind.
    uses_later: set[str]
    declares: set[str]
    #: What running it does: the names whose items or attributes it sets, whose methods it calls, and that it calls.
    stores_in: set[str]
    calls_on: set[str]
    calls: set[str]


def sanitise(program: str, entry_point: str) -> str:
    """The statements that `entry_point` depends on, in their order. So, as in Python, the last definition counts."""
    with warnings.catch_warnings(action="ignore"):
        statements = list(_usable_statements(program, entry_point))
    last = max((n for n, statement in enumerate(statements) if entry_point in statement.binds), default=0)
    certain, possible = (_needed(statements, entry_point, last, in_doubt) for in_doubt in (False, True))
    # After the solution, a doubtful statement may as well be a demo, whose failure is not the solution's.
    sources = [
        statements[n].source if n in certain or n < last else _forgiving(statements[n]) for n in sorted(possible)
    ]
    return "\n".join(sorted(sources, key=lambda source: not source.startswith("from __future__ "))) + "\n"


def _usable_statements(program: str, entry_point: str) -> Iterator[_Statement]:
    found = list(statements_in(program))
    defined: dict[str, str] = {}
    for node, whole in found:
        if _only_shows(node):
            continue
        try:
            statement = _describe(node)
        except UNPARSABLE:
            continue
        # Tests often import the function that they follow.
        imports_it = isinstance(node, IMPORTS) and entry_point in statement.binds and entry_point in defined
        if imports_it or ("input" in statement.calls and not isinstance(node, DEFINITIONS)):
            continue
        if isinstance(node, DEFINITIONS):
            is_stub = node.name == entry_point and not _gives_a_value(node)
            if earlier := defined.get(node.name):
                # A model that repeats itself until its tokens run out has not withdrawn its answer.
                runs_out = node is found[-1][0] and not program.endswith("\n") and earlier.startswith(statement.source)
                if is_stub or runs_out or not whole:
                    continue
            if not is_stub:
                defined[node.name] = statement.source
        yield statement


def _needed(statements: list[_Statement], entry_point: str, last_definition: int, in_doubt: bool) -> set[int]:
    """The statements that make what the entry point uses. With `in_doubt`, also those that only may change it."""
    used_by: dict[str, set[str]] = defaultdict(set)
    for statement in statements:
        for used in statement.uses:
            used_by[used] |= statement.binds
    modules = {name for statement in statements if isinstance(statement.node, IMPORTS) for name in statement.binds}
    data = {name for statement in statements for name in _data_of(statement)}
    # A line that calls the solution is no demo if it alone makes a name that the solution reads.
    bindings = Counter(name for statement in statements for name in statement.binds)
    bound_once = {name for name, count in bindings.items() if count == 1} - vars(builtins).keys()
    callers = _reached([entry_point], used_by)
    # For each name that is needed, the place of its last use. Functions use theirs after the end.
    needed, kept = {entry_point: len(statements)}, set[int]()
    while True:
        before = len(kept)
        state = data.intersection(needed)
        reaching_state = _reached(state, used_by) | modules.intersection(needed)
        for n, statement in reversed(list(enumerate(statements))):
            node = statement.node
            # It calls the solution, as a demo or a test would.
            tries_it = bool(statement.calls & callers) and not isinstance(node, DEFINITIONS)
            binds = statement.binds
            if tries_it and n > last_definition:
                binds = binds & {entry_point} | (binds & bound_once if in_doubt else set())
            makes = any(needed.get(name, 0) > n for name in binds) or _is_kept_import(node, n < last_definition)
            stores_in_needed = any(name in needed for name in statement.stores_in)
            calls_on_state = not tries_it and statement.calls_on & state
            may_change = statement.uses & reaching_state and _may_change_state(statement, tries_it)
            if makes or stores_in_needed or calls_on_state or (in_doubt and (may_change or _changes_a_setting(node))):
                kept.add(n)
                needed |= {name: max(n, needed.get(name, 0)) for name in statement.uses}
                needed |= dict.fromkeys(statement.uses_later, len(statements))
        if len(kept) == before:
            return kept


def _may_change_state(statement: _Statement, tries_it: bool) -> bool:
    node = statement.node
    if isinstance(node, FUNCTIONS):
        # A decorator may enter it in a table.
        return bool(node.decorator_list)
    if tries_it:
        # A loop that neither shows nor keeps the results is filling a cache.
        return isinstance(node, ast.For) and all(_is_call(line) and not _only_shows(line) for line in node.body)
    return not statement.calls & SHOWS_OR_ASKS


def _data_of(statement: _Statement) -> set[str]:
    """Its names that can hold state. A decorator or a default argument gives state to a function."""
    node = statement.node
    if isinstance(node, FUNCTIONS):
        has_state = node.decorator_list or not all(isinstance(value, ast.Constant) for value in node.args.defaults)
        return statement.declares | (statement.binds if has_state else set())
    return set() if isinstance(node, IMPORTS) else statement.declares | statement.binds


def _reached(names: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    reached = set(names)
    waiting = list(reached)
    while waiting:
        new = links.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def _only_shows(node: ast.stmt) -> bool:
    """A test, a demo, or prose that happens to parse, such as `Note: fast`."""
    match node:
        case ast.Assert() | ast.Raise() | ast.AnnAssign(value=None):
            return True
        case ast.If(test=ast.Compare(left=ast.Name("__name__"), ops=[ast.Eq()]), orelse=[]):
            return True
        case ast.Expr(value=ast.Call(func=ast.Name(name))):
            return name in SHOWS_OR_ASKS
    return isinstance(node, ast.Expr) and not any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))


def _is_call(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)


def _is_kept_import(node: ast.stmt, before_the_solution: bool) -> bool:
    """Used or not: a solution that starts by importing what does not exist is wrong."""
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return True
    return isinstance(node, IMPORTS) and before_the_solution


def _changes_a_setting(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.names[0].name == "*"
    called = (part.func for part in _running(node) if isinstance(part, ast.Call))
    return any(getattr(function, "attr", getattr(function, "id", None)) in SETTINGS for function in called)


def _gives_a_value(function: ast.stmt) -> bool:
    return any(isinstance(part, ast.Return | ast.Yield | ast.YieldFrom) for part in ast.walk(function))


def _forgiving(statement: _Statement) -> str:
    # Indenting the text would change a docstring's lines, but no other string: `unparse` escapes their breaks.
    return f"try:\n{textwrap.indent(statement.source, '    ')}\nexcept BaseException:\n    pass"


def _describe(node: ast.stmt) -> _Statement:
    """Raises one of UNPARSABLE for a statement that Python would refuse, such as a `return` outside a function."""
    source = ast.unparse(node)
    compile(source, "solution", "exec", dont_inherit=True)
    table = symtable.symtable(source, "solution", "exec")
    own, inner = table.get_symbols(), [symbol for symbol in _inner_symbols(table) if symbol.is_global()]
    binds = {symbol.get_name() for symbol in own if symbol.is_assigned() or symbol.is_imported()}
    declares = {symbol.get_name() for symbol in inner if symbol.is_assigned()}
    uses_later = {symbol.get_name() for symbol in inner}
    uses = {symbol.get_name() for symbol in own if symbol.is_referenced()} | uses_later
    parts = list(_running(node))
    members = [part for part in parts if isinstance(part, ast.Attribute | ast.Subscript)]
    called = [part.func for part in parts if isinstance(part, ast.Call)]
    # The table does not count `total += 1` as a use.
    uses |= {part.target.id for part in parts if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name)}
    return _Statement(
        node,
        source,
        binds,
        uses,
        uses_later,
        declares,
        stores_in={_root(part) for part in members if not isinstance(part.ctx, ast.Load)},
        calls_on={_root(function) for function in called if not isinstance(function, ast.Name)},
        calls={function.id for function in called if isinstance(function, ast.Name)},
    )


def _inner_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for child in table.get_children():
        yield from child.get_symbols()
        yield from _inner_symbols(child)


def _running(node: ast.AST) -> Iterator[ast.AST]:
    """Its parts, without those of the functions that it only defines."""
    waiting = [node]
    while waiting:
        yield (part := waiting.pop())
        if not isinstance(part, (*FUNCTIONS, ast.Lambda)):
            waiting += ast.iter_child_nodes(part)


def _root(node: ast.expr) -> str:
    """The `a` of `a.b[0]`, or nothing if it starts with no name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
