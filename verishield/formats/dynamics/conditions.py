"""A hazard, a goal or an ending of a continuous system, from text or sympy, as a function of the state."""

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any

from verishield.errors import InputError
from verishield.formats.dynamics.libraries import BUILTINS, replacements
from verishield.formats.infix import in_python

MAX_LENGTH = 10_000
_FUNCTIONS = "sqrt", "exp", "log", "sin", "cos", "tan", "hypot"
_ARITHMETIC = ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.UnaryOp, ast.USub, ast.UAdd, ast.Load
_LOGIC = (
    ast.Expression,
    ast.BoolOp,
    ast.boolop,
    ast.Not,
    ast.Compare,
    ast.Eq,
    ast.NotEq,
    ast.Lt,
    ast.LtE,
    ast.Gt,
    ast.GtE,
)


def from_text(role: str, text: str, names: Sequence[str]) -> Callable[[Sequence[Any]], object]:
    """Text such as `x<=1 | abs(v)>2`. It holds nothing but numbers, the variables, operators and a few functions."""
    swaps = replacements()
    known = {name: swaps[id(getattr(math, name))] for name in _FUNCTIONS} | BUILTINS | {"abs": abs, "pi": math.pi}
    expected = f"{role}: {text!r:.80} is not a condition on {', '.join(names)}"
    try:
        tree = ast.parse(f"({in_python(text.replace('^', '**'))})" if len(text) <= MAX_LENGTH else "", mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                if node.id not in (*names, *known):
                    raise InputError(f"{expected}: there is no {node.id}")
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                node.value = node.value if isinstance(node.value, bool) else float(node.value)
            elif not isinstance(node, (ast.Call, *_ARITHMETIC, *_LOGIC)):
                raise InputError(f"{expected}; for anything more, give a function of the state")
        if not _is_condition(tree.body):
            raise InputError(f"{expected}: each part needs a comparison")
        code = compile(tree, role, "eval")
    except InputError:
        raise
    except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
        raise InputError(expected) from None
    scope = {"__builtins__": {}, "__name__": __name__, **known}
    return lambda state: eval(code, scope, dict(zip(names, state, strict=True)))


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_condition, node.values))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _is_condition(node.operand)
    return isinstance(node, ast.Compare) or (isinstance(node, ast.Constant) and isinstance(node.value, bool))


def is_sympy(given: object) -> bool:
    """Whether this is an expression of sympy's, or a list or a matrix of them."""
    items = given if isinstance(given, list | tuple) else [given]
    return any(hasattr(item, "free_symbols") and not hasattr(item, "signature") for item in items)


def from_sympy(role: str, given: Any, groups: Sequence[Sequence[str] | int]) -> Callable[..., Any]:
    """A function of one tuple for each group of names. A number stands for so many other symbols, in order of name."""
    import sympy

    is_list = isinstance(given, list | tuple | sympy.MatrixBase)
    expressions = [sympy.sympify(item, strict=True) for item in (given if is_list else [given])]
    symbols = sorted({symbol for each in expressions for symbol in each.free_symbols}, key=str)
    named = [name for group in groups if not isinstance(group, int) for name in group]
    others = list(dict.fromkeys(str(symbol) for symbol in symbols if str(symbol) not in named))
    if len(others) != sum(group for group in groups if isinstance(group, int)):
        raise InputError(
            f"{role}: besides {', '.join(named)}, it has the symbols [{', '.join(others)}]; a step has one for each "
            "dimension of the action, and a condition has none"
        )
    if unused := [
        name for group in groups[2:] if not isinstance(group, int) for name in group if name not in map(str, symbols)
    ]:
        raise InputError(f"{role}: it has no symbol {unused[0]}, which is given as noise")
    order = [name for group in groups for name in (others if isinstance(group, int) else group)]
    # The generated code then holds none of the user's names.
    dummies = [sympy.Dummy() for _ in order]
    renamed = [each.xreplace({symbol: dummies[order.index(str(symbol))] for symbol in symbols}) for each in expressions]
    function = sympy.lambdify(dummies, renamed if is_list else renamed[0], "math")

    def called(*parts: Any) -> Any:
        """A `Piecewise` with no default gives None, where sympy itself has NaN."""
        given = function(*(x for part in parts for x in (part if hasattr(part, "__len__") else [part])))
        return [math.nan if x is None else x for x in given] if is_list else given

    return called
