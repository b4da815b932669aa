"""Equations and statements in Brian2's syntax, as syntax trees. No text is ever run."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from eventsnn.errors import ModelError

MAX_CHARACTERS, MAX_LINES = 100_000, 500
HELD, CONSTANT_OVER_DT = "unless refractory", "constant over dt"
EVENT_DRIVEN, CLOCK_DRIVEN, SUMMED = "event-driven", "clock-driven", "summed"
_LABELS = ("constant", "shared")
_FLAGS = {
    "Neurons": {
        "differential": (HELD,),
        "subexpression": (CONSTANT_OVER_DT, "shared"),
        "declaration": _LABELS,
    },
    "Plasticity": {
        "differential": (EVENT_DRIVEN, CLOCK_DRIVEN, "shared"),
        "subexpression": (SUMMED, "shared"),
        "declaration": _LABELS,
    },
}
# These need no unit before them.
_PLAIN_FLAGS = {"Neurons": (HELD, CONSTANT_OVER_DT), "Plasticity": (EVENT_DRIVEN, CLOCK_DRIVEN, SUMMED)}

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_START = re.compile(rf"\s*(?:d{_NAME}\s*/\s*dt\s*=|{_NAME}\s*(?::|(?:[-+*/%]|\*\*|//)?=(?!=)))")
_EQUATION = re.compile(rf"(?:d(?P<rate>{_NAME})\s*/\s*dt|(?P<name>{_NAME}))\s*(?:=(?P<expression>.*))?")
_FLAGGED = re.compile(r"\(\s*([a-z]+(?:[ ,-]+[a-z]+)*)\s*\)$")
_NO_LABEL = re.compile("[=:]|refractory|over.dt", re.IGNORECASE)


@dataclass(frozen=True)
class Line:
    """One equation, statement or expression of the user's, which `place` locates for them."""

    place: str
    text: str
    kind: Literal["differential", "subexpression", "declaration", "statement", "expression"]
    name: str = ""  # what it defines or assigns to
    source: str = ""  # the expression
    flags: tuple[str, ...] = ()
    index: int = 0  # among the statements, several of which may share a place
    model: str = "Neurons"

    def error(self, reason: str) -> ModelError:
        return ModelError(f"{self.model} {self.place}, {self.text[:200]!r}: {reason}")

    def renamed(self, names: Mapping[str, str]) -> "Line":
        """With other names for some of what it reads and defines. Its errors still quote the user's text."""
        source = re.sub(rf"(?<![\w.]){_NAME}\b(?!\s*\()", lambda x: names.get(x[0], x[0]), self.source)
        return replace(self, name=names.get(self.name, self.name), source=source)

    @cached_property
    def tree(self) -> ast.expr:
        """Each call of ``rand()`` or ``randn()`` has become a name of its own, such as ``"rand.reset, line 1.12"``."""
        line = self

        class NameDraws(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.AST:
                if isinstance(node.func, ast.Name) and node.func.id in ("rand", "randn") and not node.args:
                    return ast.Name(f"{node.func.id}.{line.place}.{line.name}.{line.index}.{node.col_offset}")
                return self.generic_visit(node)

        try:
            tree: ast.expr = NameDraws().visit(ast.parse(self.source.strip() or "0", mode="eval")).body
        except (SyntaxError, ValueError):
            raise self.error(
                f"{self.source.strip()!r} is no expression. Check its operators and brackets."
            ) from None
        except (RecursionError, MemoryError):
            raise self.error("It is nested too deeply. Split it into subexpressions.") from None
        return tree

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return names_in(self.tree)

    @cached_property
    def increment(self) -> ast.expr | None:
        """What it adds, if it has the form ``x += ...`` or ``x -= ...``."""
        match self.tree:
            case ast.BinOp(ast.Name(self.name), ast.Add(), amount):
                return amount
            case ast.BinOp(ast.Name(self.name), ast.Sub(), amount):
                return ast.UnaryOp(ast.USub(), amount)
        return None


def names_in(tree: ast.expr) -> tuple[str, ...]:
    nodes = list(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return tuple(
        dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)
    )


def _logical_lines(field: str, text: str, model: str = "Neurons") -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each. As in Brian2, one may go on over several lines, up to its label."""
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise ModelError(f"{model} {field} must be text of at most {MAX_CHARACTERS:,} characters.")
    found: list[tuple[int, list[str]]] = []
    for number, line in enumerate(text.strip().splitlines(), 1):
        for piece in filter(str.strip, line.partition("#")[0].split(";")):
            labelled = found and ":" in found[-1][1][-1] and not _FLAGGED.match(piece.strip())
            if not found or labelled or _START.match(piece):
                found.append((number, []))
            found[-1][1].append(piece.strip())
    if len(found) > MAX_LINES:
        raise ModelError(f"{model} {field} has {len(found):,} lines, and can have at most {MAX_LINES}.")
    return ((f"{field}, line {number}", " ".join(pieces)) for number, pieces in found)


def parse_equations(text: str, model: str = "Neurons") -> tuple[Line, ...]:
    """Read ``dx/dt = f``, ``x = f`` and ``x``, each perhaps with ``: unit`` and ``(flags)``. A unit is only a label."""
    lines, allowed = [], _FLAGS[model]
    for place, whole in _logical_lines("equations", text, model):
        line_of = partial(Line, place, whole, model=model)
        body, flags = whole, tuple[str, ...]()
        if (flagged := _FLAGGED.search(whole)) and (
            re.search(r"[\w)]$", whole[: flagged.start()].partition(":")[2].rstrip())
            or any(flag in flagged[1] for flag in _PLAIN_FLAGS[model])
        ):
            flags = tuple(" ".join(flag.split()) for flag in flagged[1].split(","))
            body = whole[: whole.rindex("(")]
        body, _, label = body.partition(":")
        if _NO_LABEL.search(label):
            listed = " or ".join(f"({flag})" for flag in _PLAIN_FLAGS[model])
            raise line_of("expression").error(f"Only a unit may follow the colon, and then a flag: {listed}.")
        match = _EQUATION.fullmatch(body.strip())
        if not match or (
            not (match["expression"] or "").strip() and (match["rate"] or match["expression"] is not None)
        ):
            raise line_of("expression").error("Write 'dx/dt = expression', 'x = expression' or 'x : 1'.")
        if match["rate"]:
            line = line_of("differential", match["rate"], match["expression"], flags)
        elif match["expression"]:
            line = line_of("subexpression", match["name"], match["expression"], flags)
        else:
            line = line_of("declaration", match["name"], "", flags)
        for flag in (flag for flag in flags if flag not in allowed[line.kind]):
            raise line.error(
                f"The flag {flag!r} is not for such a line, which takes {' or '.join(allowed[line.kind])}."
            )
        lines.append(line)
    return tuple(lines)


def parse_statements(field: str, text: str, model: str = "Neurons") -> tuple[Line, ...]:
    """Read ``x = f``, ``x += f`` and the like."""
    lines: list[Line] = []
    for place, whole in _logical_lines(field, text, model):
        line_of = partial(Line, place, whole, model=model)
        match = re.fullmatch(rf"({_NAME})\s*([-+*/%]|\*\*|//)?=(?!=)\s*(\S.*)", whole)
        if not match:
            raise line_of("expression").error("Write a statement such as 'v = -60' or 'w += b'.")
        name, operator, source = match.groups()
        if operator:
            line_of("statement", name, source).tree  # noqa: B018  Brackets must balance without ours.
            source = f"{name} {operator} ({source})"
        lines.append(line_of("statement", name, source, index=len(lines)))
    return tuple(lines)


def parse_expression(field: str, text: str) -> Line:
    whole = " ".join(piece for _, piece in _logical_lines(field, text))
    line = Line(field, whole, "expression", "", whole)
    if not whole:
        raise line.error("It is empty. Give an expression, or None.")
    return line
