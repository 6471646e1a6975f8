"""Cuts a user's modules down to some definitions and what those refer to.

People share a sweep's directory, and the rest of a script may hold a password. So where the text
leaves it open whether a statement matters, as with most calls at the top level, it is left out.
"""

import ast
import copy
import dataclasses
import importlib.util
import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

# Methods that fill a list, dictionary or set. Any other call might be a login.
_FILLING = {"append", "extend", "insert", "add", "update", "setdefault", "remove", "pop", "sort"}
_MOST_ATTRIBUTES = 4  # Imports that lead back to their module would lengthen a name forever.
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclasses.dataclass
class Wanted:
    """What to keep of one module.

    Attributes:
        names: Each as it is used, such as `WORDS` or `helper.WORDS`.
        enclosing: The functions inside which a wanted one is defined. They are cut down too.
        lambdas: The lines on which wanted lambdas begin.
    """

    names: set[str] = dataclasses.field(default_factory=set)
    enclosing: set[str] = dataclasses.field(default_factory=set)
    lambdas: set[int] = dataclasses.field(default_factory=set)

    def add(self, defined: Any) -> None:
        """Asks for the definition of a function or class."""
        defined = inspect.unwrap(defined)
        outer, _, own = getattr(defined, "__qualname__", "").rpartition(".<locals>.")
        self.enclosing.update(outer.split("."))
        if own == "<lambda>":
            self.lambdas.add(defined.__code__.co_firstlineno)
        else:
            self.names.add(own)


def excerpts(texts: Mapping[str, bytes], wanted: Mapping[str, Wanted]) -> dict[str, bytes]:
    """By module, the wanted definitions and all that they refer to, without comments."""
    trees = {module: ast.parse(text) for module, text in texts.items()}
    wanted = copy.deepcopy({module: wanted[module] for module in wanted.keys() & trees.keys()})
    kept: dict[str, ast.Module] = {}
    waiting = set(wanted)
    while waiting:
        module = waiting.pop()
        kept[module] = _cut(trees[module], wanted[module])
        is_package = any(other.startswith(f"{module}.") for other in trees)
        package = module if is_package else module.rpartition(".")[0]
        for dotted in _used_imports(kept[module], wanted[module].names, package):
            for other, names in _owners(dotted, trees):
                if other not in wanted or not names <= wanted[other].names:
                    wanted.setdefault(other, Wanted()).names.update(names)
                    waiting.add(other)
        if (parent := module.rpartition(".")[0]) in trees and parent not in wanted:
            wanted[parent] = Wanted()
            waiting.add(parent)
    return {module: f"{ast.unparse(tree)}\n".encode() for module, tree in kept.items()}


def _cut(tree: ast.Module, wanted: Wanted) -> ast.Module:
    """Keeps more statements until they bind every name that they read."""
    lambdas = [
        ast.Expr(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda) and node.lineno in wanted.lambdas
    ]
    needed = {name.partition(".")[0] for name in wanted.names}
    while True:
        cutter = _Cutter(tree, needed, wanted.enclosing)
        kept = ast.Module([*cutter.block(tree.body), *lambdas], [])
        read = _free_names(kept, transparent=wanted.enclosing)
        if read <= needed:
            return kept
        needed |= read


class _Cutter:
    """Keeps the statements that bind or fill a needed name, in the blocks that hold them."""

    def __init__(self, tree: ast.Module, needed: set[str], enclosing: set[str]) -> None:
        self._needed = needed
        self._enclosing = enclosing
        self._functions = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef)}
        # Setting os.environ["KEY"] is no part of the definition of os.
        imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
        self._fillable = needed - {_bound_by(alias) for node in imports for alias in node.names}

    def block(self, nodes: Iterable[Any], in_kept_loop: bool = False) -> list[Any]:
        kept = (self._statement(node, in_kept_loop) for node in nodes)
        return [node for node in kept if node is not None]

    def _statement(self, node: Any, in_kept_loop: bool) -> Any:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._import(node)
        if isinstance(node, ast.Break | ast.Continue):
            return node if in_kept_loop else None
        if isinstance(node, _DEFINITIONS):
            if node.name in self._needed or self._is_registered(node):
                return node
            return self._enclosing_definition(node) if node.name in self._enclosing else None
        if hasattr(node, "body") or isinstance(node, ast.Match):
            return self._compound(node, in_kept_loop)
        if _bound_names(node) & self._needed:
            return self._assignment(node)
        return node if _filled_names(node) & self._fillable else None

    def _import(self, node: ast.Import | ast.ImportFrom) -> ast.stmt | None:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return node
        kept = copy.copy(node)
        kept.names = [a for a in node.names if a.name == "*" or _bound_by(a) in self._needed]
        return kept if kept.names else None

    def _is_registered(self, node: Any) -> bool:
        """Whether a decorator puts it into a needed table."""
        decorators = {name for used in node.decorator_list for name in _free_names(used)}
        own = (self._functions[name] for name in decorators & self._functions.keys())
        return any(_filled_names(function) & self._fillable for function in own)

    def _enclosing_definition(self, node: Any) -> ast.stmt | None:
        kept = copy.deepcopy(node)
        kept.body = self.block(node.body)
        kept.decorator_list = []
        if not isinstance(node, ast.ClassDef):
            # Without their defaults, which the caller may not have used.
            names = [a.arg for a in _arguments(node) if a.arg in self._needed]
            kept.args = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
        return kept if kept.body else None

    def _compound(self, node: Any, in_kept_loop: bool) -> Any:
        """An if, loop, with, try or match, or one of its branches."""
        is_loop = isinstance(node, ast.For | ast.AsyncFor | ast.While)
        kept = copy.copy(node)
        blocks = {}
        for field in (field for field in _BLOCKS if getattr(node, field, None)):
            blocks[field] = self.block(getattr(node, field), in_kept_loop and not is_loop)
            setattr(kept, field, [])
        if not any(blocks.values()) and not _bound_names(kept) & self._needed:
            return None
        if is_loop:
            blocks["body"] = self.block(node.body, in_kept_loop=True)
        for field, block in blocks.items():
            if field in ("handlers", "cases"):  # An empty branch still catches or matches.
                branches = getattr(node, field)
                block = [self._statement(b, in_kept_loop) or _emptied(b) for b in branches]
            elif not block and field != "orelse":
                block = [ast.Pass()]
            setattr(kept, field, block)
        return kept

    def _assignment(self, node: Any) -> ast.stmt:
        """Of `SIZE, KEY = 3, "secret"`, keeps the needed parts."""
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                if any(isinstance(part, ast.Starred) for part in targets + values):
                    return node
                places = [i for i, part in enumerate(targets) if _bound_names(part) & self._needed]
                left = ast.Tuple([targets[i] for i in places], ast.Store())
                right = ast.Tuple([values[i] for i in places], ast.Load())
                return ast.copy_location(ast.Assign([left], right), node) if places else node
        return node


def _emptied(branch: Any) -> Any:
    empty = copy.copy(branch)
    empty.body = [ast.Pass()]
    return empty


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _arguments(function: Any) -> list[ast.arg]:
    given = function.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [argument for argument in every if argument]


def _bound_names(node: ast.AST) -> set[str]:
    """The names that it binds in the scope where it stands."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, ast.alias):
        return {_bound_by(node)}
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in _bound_names(child)}


def _free_names(node: ast.AST, transparent: Collection[str] = ()) -> set[str]:
    """The names that it reads from outside, and the local ones of `transparent` functions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()

    def read_in(children: Iterable[ast.AST]) -> set[str]:
        return {name for child in children for name in _free_names(child, transparent)}

    if isinstance(node, _COMPREHENSIONS):
        local = {name for loop in node.generators for name in _bound_names(loop.target)}
        return (read_in(ast.iter_child_nodes(node)) - local) | read_in([node.generators[0].iter])
    if isinstance(node, _FUNCTIONS) and getattr(node, "name", "<lambda>") not in transparent:
        body = node.body if isinstance(node.body, list) else [node.body]
        header = (child for child in ast.iter_child_nodes(node) if child not in body)
        local = {argument.arg for argument in _arguments(node)}
        local.update(name for statement in body for name in _bound_names(statement))
        declarations = (n for n in ast.walk(node) if isinstance(n, ast.Global | ast.Nonlocal))
        declared = {name for declaration in declarations for name in declaration.names}
        return read_in(header) | (read_in(body) - local) | declared
    return read_in(ast.iter_child_nodes(node))


def _filled_names(node: ast.AST) -> set[str]:
    """Those whose objects it changes, as `TABLE[word] = 1` and `WORDS.append("a")` do."""
    changed: list[ast.expr] = []
    for part in ast.walk(node):
        match part:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                changed.append(part)
            case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _FILLING:
                changed.append(owner)
    names = set()
    for target in changed:
        while isinstance(target, ast.Subscript | ast.Attribute):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return names


def _dotted_uses(node: ast.AST) -> Iterator[str]:
    """Each name that it reads, with the attributes that follow it."""
    inner = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    if isinstance(inner, ast.Name):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _dotted_uses(child)


def _used_imports(tree: ast.Module, asked: set[str], package: str) -> Iterator[str]:
    """The full names of what it, or a module that `asked` it, takes from other modules."""
    uses = asked | set(_dotted_uses(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            targets = {_bound_by(alias): f"{base}.{alias.name}" for alias in node.names}
            if targets.pop("*", None):
                outside = _free_names(tree) | {name.partition(".")[0] for name in asked}
                targets = {name: f"{base}.{name}" for name in outside}
        elif isinstance(node, ast.Import):
            targets = {_bound_by(a): a.name if a.asname else _bound_by(a) for a in node.names}
        else:
            continue
        for use in uses:
            first, dot, rest = use.partition(".")
            if first in targets:
                yield targets[first] + dot + rest


def _owners(dotted: str, trees: Mapping[str, ast.Module]) -> Iterator[tuple[str, set[str]]]:
    """The modules that a full name passes through, each with what is needed of it."""
    owners = [module for module in trees if f"{dotted}.".startswith(f"{module}.")]
    for module in owners:
        rest = dotted.split(".")[module.count(".") + 1 :]
        if not rest:  # It is used as a whole, as in getattr(rules, name).
            body = trees[module].body
            yield module, {node.name for node in body if isinstance(node, _DEFINITIONS)}
        elif module == max(owners, key=len):
            yield module, {".".join(rest[:_MOST_ATTRIBUTES])}
        else:
            yield module, {rest[0]}
