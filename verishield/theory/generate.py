"""Turns the sympy expressions into `verishield/formulas.py`. Run `python -m verishield.theory.generate`."""

import ast
import textwrap
from pathlib import Path

import sympy
from sympy.printing.str import StrPrinter

from verishield.resources.files import replacing
from verishield.theory.expressions import FORMULAS, Formula

TARGET = Path(__file__).parents[1] / "formulas.py"
_MARK = "# Generated from here on. Do not edit.\n"


def _python(expression: sympy.Expr, exact: bool) -> str:
    """Python for the expression. If it is to be exact, no integer is divided by an integer."""

    def piecewise(printer: StrPrinter, cases: sympy.Piecewise) -> str:
        (first, condition), (second, _) = cases.args
        texts = [printer.doprint(part) for part in (first, condition.lhs, condition.rhs, second)]
        return "({} if {} == {} else {})".format(*texts)

    printer = type("Printer", (StrPrinter,), {"_print_Piecewise": piecewise})()
    tree = ast.parse(printer.doprint(expression))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == "binomial":
            node.id = "comb"
        if exact and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            node.left = ast.Call(ast.Name("Fraction"), [node.left], [])
    return ast.unparse(tree)


def _function(formula: Formula) -> str:
    exact = formula.result in ("Fraction", "int")
    real = "Fraction | float" if exact else formula.result
    parameters = ", ".join(f"{symbol}: {'int' if symbol.is_integer else real}" for symbol in formula.arguments)
    body = ['"""' + formula.doc + ('\n"""' if "\n" in formula.doc else '"""')]
    if exact:
        body += [f"{symbol} = _exact({symbol})" for symbol in formula.arguments if not symbol.is_integer]
    value = _python(formula.expression, exact)
    body.append(f"return Fraction({value})" if formula.result == "Fraction" else f"return {value}")
    name = formula.name + "[Number: (Fraction, float)]" * (formula.result == "Number")
    return f"def {name}({parameters}) -> {formula.result}:\n" + textwrap.indent("\n".join(body), "    ") + "\n"


def source() -> str:
    """What `verishield/formulas.py` should hold. Its head is kept."""
    return "\n\n".join([TARGET.read_text().partition(_MARK)[0] + _MARK, *map(_function, FORMULAS)])


if __name__ == "__main__":
    with replacing(TARGET) as stream:
        stream.write(source().encode())
