"""The built-in calculator: exact where it can be, and cheap whatever a model writes."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from runcast.errors import ToolError

Number = Fraction | int | float
"""A float is an approximation. The other two are exact."""

MAX_LENGTH = 500
MAX_DIGITS = 1000
_CEILING = 10**MAX_DIGITS
_SHOWN = Context(prec=15)

_SYMBOLS = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
    | {"×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"}
)
_REWRITES = [
    (r"\^", "**"),  # before parsing: Python's own ^ binds more loosely than *
    (r" x ", " * "),
    (r"\bmath\.", ""),
    (r"([\d.]+) ?% ?(?:of\b|\*)", r"(\1/100) *"),
    (r"\* ?([\d.]+) ?%$", r"* (\1/100)"),
]
_AMBIGUITIES = [
    (
        r"\d,\d{3}",
        "Write numbers without thousands separators (1234.5), "
        "and put a space after a comma between arguments.",
    ),
    (r"% ?(?:[-+)]|$)", "% is the remainder. Write a percentage as a factor: 200 * 1.15."),
]


def calculator(expression: str) -> str:
    """Calculate an arithmetic expression.

    Args:
        expression: Numbers, + - * / ^, parentheses and functions such as sqrt(x) or round(x, 2).
    """
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over {MAX_LENGTH} characters. Work in smaller steps.")
    source = _as_python(expression)
    try:
        return _show(_bounded(_evaluator.eval(source, _parse(source))))
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except ArithmeticError:
        raise ToolError("A number is too large or too small to calculate with.") from None
    except ValueError:
        raise ToolError("The result is undefined: an argument is out of range.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply. Work in smaller steps.") from None
    except (SyntaxError, TypeError, InvalidExpression):
        raise ToolError(
            "That is not an arithmetic expression. Use only numbers such as 1234.5 (no units), "
            f"+ - * / // % ^, parentheses, pi, e and the functions {', '.join(_FUNCTIONS)}."
        ) from None


def _as_python(expression: str) -> str:
    source = " ".join(expression.translate(_SYMBOLS).split()).rstrip("=? ")
    for pattern, replacement in _REWRITES:
        source = re.sub(pattern, replacement, source)
    for pattern, advice in _AMBIGUITIES:
        if re.search(pattern, source):
            raise ToolError(advice)
    return source


def _parse(source: str) -> ast.expr:
    """Parse, with every literal turned into the exact number that was written."""
    if not re.fullmatch(r"[\w .,+\-*/%()]+", source, re.ASCII):
        raise SyntaxError
    tree = ast.parse(source, mode="eval").body
    constants: list[Any] = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    for node in constants:
        if type(node.value) not in (int, float):
            raise SyntaxError
        written = source[node.col_offset : node.end_col_offset]
        literal = Decimal(written if isinstance(node.value, float) else node.value)
        if abs(literal.adjusted()) > MAX_DIGITS:
            raise OverflowError
        node.value = Fraction(literal)
    return tree


def _bounded(value: Number) -> Number:
    """Every intermediate result passes through here, so no operand is ever large."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if not isinstance(value, Fraction | int):
        raise TypeError
    if max(abs(value.numerator), value.denominator) >= _CEILING:
        return float(value)
    return Fraction(value)


def _show(value: Number) -> str:
    if not isinstance(value, float) and value.denominator == 1:
        return str(value)
    rounded = _SHOWN.divide(*value.as_integer_ratio()).normalize(_SHOWN)
    return format(rounded, "f" if -10 < rounded.adjusted() < _SHOWN.prec else "e")


def _whole(value: Number) -> int:
    if value != int(value):
        raise ValueError
    return int(value)


def _power(base: Number, exponent: Number) -> Number:
    digits = math.log10(max(map(abs, base.as_integer_ratio()))) * abs(float(exponent))
    if digits <= MAX_DIGITS and exponent == int(exponent):
        return base ** int(exponent)
    if (result := math.pow(base, exponent)) == 0 and base != 0:
        raise OverflowError
    return result


def _factorial(value: Number) -> int:
    if value > MAX_DIGITS:
        raise OverflowError
    return math.factorial(_whole(value))


def _round(value: Number, places: Number = 0) -> Number:
    """Halves go away from zero, as people expect, not to the even neighbour."""
    scale = Fraction(_power(Fraction(10), _whole(places)))
    rounded = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return rounded if value >= 0 else -rounded


def _log(value: Number, base: Number | None = None) -> float:
    if base is None:
        raise ToolError("log(x) is ambiguous. Write ln(x), log10(x) or log(x, base).")
    return math.log(value, base)


def _periodic(function: Callable[[float], float]) -> Callable[[float], float]:
    """sin(pi) is 0: what is left is only the error in pi."""
    return lambda x: y if abs(y := function(x)) > min(abs(x), 1e3) * 1e-15 else 0.0


def _checked(function: Callable[..., Any]) -> Callable[..., Number]:
    return lambda *arguments: _bounded(function(*arguments))


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_MATH = ("sqrt", "cbrt", "floor", "ceil", "exp", "log10", "log2", "asin", "acos", "atan")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in (*_MATH, "radians", "degrees")},
    **{name: _periodic(getattr(math, name)) for name in ("sin", "cos", "tan")},
    "ln": math.log,
    "log": _log,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "round": _round,
    "factorial": _factorial,
}

_evaluator = SimpleEval(
    operators={node: _checked(function) for node, function in _OPERATORS.items()},
    functions={name: _checked(function) for name, function in _FUNCTIONS.items()},
    names={"pi": math.pi, "e": math.e},
)
_evaluator.nodes = {
    node: _evaluator.nodes[node]
    for node in (ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
}
