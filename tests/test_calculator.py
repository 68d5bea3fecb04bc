import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast.agent.calculator import MAX_DIGITS, calculator
from runcast.errors import ToolError


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("127 * 43", "5461"),
        ("127 x 43 =", "5461"),
        ("（１２＋３）×４ ÷ 8", "7.5"),
        ("1 +\n 2", "3"),
        ("2^3*4", "32"),
        ("2^3^2", "512"),
        ("-2^2", "-4"),
        ("2^-2", "0.25"),
        ("2^100", str(2**100)),
        ("factorial(25)", str(math.factorial(25))),
        ("0.1 + 0.2", "0.3"),
        ("0.1 + 0.2 - 0.3", "0"),
        ("12345678901234567890.5 * 2", "24691357802469135781"),
        ("1 / 3", "0.333333333333333"),
        ("floor(1 / 49 * 49)", "1"),
        ("(7 // 2) / (6 // 1) * 10^20", "50000000000000000000"),
        ("-7 % 3", "2"),
        ("15% of 200", "30"),
        ("80 * 12.5%", "10"),
        ("sqrt(2)^2", "2"),
        ("math.sqrt(10000)", "100"),
        ("round(2.675, 2)", "2.68"),
        ("round(-2.5)", "-3"),
        ("round(1250, -2)", "1300"),
        ("round(1000 * (1 + 0.05 / 365)^3650, 2)", "1648.66"),
        ("max(100, 200)", "200"),
        ("log(8, 2) + ln(e) + log10(1000)", "7"),
        ("sin(π)", "0"),
        ("cos(radians(60))", "0.5"),
        ("exp(100)", "2.68811714181614e+43"),
        ("1.5e-20", "1.5e-20"),
    ],
)
def test_results(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("1,234 * 2", "thousands separators"),
        ("max(1,000, 2)", "thousands separators"),
        ("200 + 15% + 3", "percentage"),
        ("200 - 15%", "percentage"),
        ("log(100)", "log10"),
        ("1 / 0", "zero"),
        ("sqrt(-1)", "undefined"),
        ("(-8)^0.5", "undefined"),
        ("factorial(2.5)", "undefined"),
        ("9^9^9^9", "too large"),
        ("10^999 * 10^999", "too large"),
        ("0.5^99999", "too small"),
        ("1e999999999", "too large"),
        ("1e-999999999", "too small"),
        ("exp(700) * exp(700)", "too large"),
        ("factorial(10^9)", "too large"),
        ("round(1, 10^9)", "too large"),
        ("1+" * 250 + "1", "500 characters"),
        ("-" * 499 + "1", "nested"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_say_what_to_change(expression, advice):
    with pytest.raises(ToolError, match=advice):
        calculator(expression)


@pytest.mark.parametrize(
    "expression",
    [
        *["", "1,5 + 2", "1 000 + 1", "2²", "2(3)", "5 # + 1", "1; 2", "x = 1", "$5", "3 apples"],
        *["'a' * 9", "1 << 99999", "pi.real", "pi.hex()", "sqrt", "sqrt()", "True", "2j", "..."],
        *["__import__(1)", "1 if 1 else 2", "max(*pi)", "max(**pi)", "\0", "\ud800"],
    ],
    ids=ascii,
)
def test_anything_but_arithmetic_is_refused(expression):
    with pytest.raises(ToolError, match="not an arithmetic expression"):
        calculator(expression)


expressions = st.recursive(
    st.sampled_from(["0", "1", "-1", "0.5", "7", "999", "1e300", "1e-300", "9e999", "pi", "abs"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/%^", "//"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["factorial", "exp", "tan", "ceil"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["round", "log", "max"]), inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(expressions)
def test_every_expression_gives_a_short_number_or_a_tool_error(expression):
    try:
        result = calculator(expression)
    except ToolError:
        return
    assert len(result) <= MAX_DIGITS + 1
    assert set(result) <= set("0123456789.e+-")
