"""The grammar of formulas and of the arithmetic inside them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gmcjax import SpecError
from gmcjax.spec.expressions import evaluate, parse_expression, show
from gmcjax.spec.formulas import label, parse_formula, write_formula

SEEDED = settings(max_examples=100, derandomize=True, deadline=None, database=None)
A, B = np.array([0.5, 2.0]), np.array([-1.0, 3.0])
EXPRESSIONS = st.recursive(
    st.sampled_from(["A", "B", "`a b`", "2", "0.5", "1e-7"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/:<", "**", "=="]), inner),
        st.builds("(-{})".format, inner),
        st.builds("maximum({}, {})".format, inner, inner),
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("c ~ 1", "Intercept"),
        ("Y ~ A*B + C", "Intercept; A; B; A:B; C"),
        ("Y ~ A + 1 + A + B:A + A:B", "Intercept; A; B:A"),
        ("~ 0 + A", "A"),
        ("A*B - A:B - 1", "A; B"),
        ("~ (A + B):C", "Intercept; A:C; B:C"),
        ("~ jnp.square(age : B) + np.log(`x y`)", "Intercept; square(age : B); log(`x y`)"),
    ],
)
def test_terms_keep_their_written_order(formula, terms):
    assert "; ".join(map(label, parse_formula("Y", formula))) == terms


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("-A ** 2 - B - 1", -(A**2) - B - 1),
        ("2 ^ A ^ 2 / B * A", 2 ** (A**2) / B * A),
        ("(A > 1) * sigmoid(B)", (A > 1) / (1 + np.exp(-B))),
        ("where(B, relu(B), 7) + clip(A, 0, 1)", [0.5, 4]),
        ("log(B) > 0", [np.nan, 1]),
    ],
)
def test_arithmetic(text, exact):
    with np.errstate(invalid="ignore"):
        found = evaluate(parse_expression("Y", text), {"A": A, "B": B}, np)
    np.testing.assert_allclose(found, exact)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ open(A)", "not an allowed function"),
        ("~ C(A)", "indicators"),
        ("~ I((A > 0) & (B > 0))", "for 'and' write"),
        ("~ A[0]", "expected an operator"),
        ("~ A**2", r"write I\(A \*\* 2\)"),
        ("~ 2*A", "Numbers belong in 'coeffs'"),
        ("~ I(0 < A < 1)", "do not chain"),
        ("Y ~ A ~ B", "more than one '~'"),
        ("~ " + "(" * 4000 + "A" + ")" * 4000, "nested over"),
        ("~ " + "+".join("A" * 4000), "chains over"),
        ("~ " + "*".join(f"x{k}" for k in range(40)), "over 128 terms"),
        ("~ " + "A" * 20_000, "characters"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_formula(formula, message):
    with pytest.raises(SpecError, match=message):
        parse_formula("Y", formula)


@SEEDED
@given(EXPRESSIONS)
def test_written_terms_parse_back(text):
    node = parse_expression("Y", text)
    assert parse_expression("Y", show(node)) == node
    terms = parse_formula("Y", f"~ A*I({text})")
    assert parse_formula("Y", write_formula(terms)) == terms


@SEEDED
@given(st.text("AB01.e+-*:/^()~,`< ", max_size=12))
def test_any_text_gives_terms_or_a_spec_error(text):
    try:
        assert parse_formula("Y", text)
    except SpecError as error:
        assert str(error).startswith("Y: ")
