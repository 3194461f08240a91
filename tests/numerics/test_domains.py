import numpy as np
import pytest

from gmcjax.numerics import domains

POINTS = np.array([-np.inf, -1, 0, 0.5, 1, 2, np.inf, np.nan])


@pytest.mark.parametrize(
    ("domain", "words", "inside"),
    [
        (domains.REAL, "a finite number", [-1, 0, 0.5, 1, 2]),
        (domains.POSITIVE, "a finite number above 0", [0.5, 1, 2]),
        (domains.NON_NEGATIVE, "a finite number of at least 0", [0, 0.5, 1, 2]),
        (domains.PROBABILITY, "a finite number from 0 to 1", [0, 0.5, 1]),
        (domains.CORRELATION, "a finite number strictly between -1 and 1", [0, 0.5]),
        (domains.COUNT, "a whole number of at least 0", [0, 1, 2]),
        (domains.Domain(high=1, closed=True), "a finite number of at most 1", [-1, 0, 0.5, 1]),
    ],
)
def test_a_domain_holds_what_its_words_say(domain, words, inside):
    assert str(domain) == words
    assert POINTS[domain.holds(POINTS)].tolist() == inside
    finite = POINTS[np.isfinite(POINTS)]
    assert finite[domain.constraint()(finite)].tolist() == inside
    u = np.linspace(-9, 9, 7)
    x = domain.constrain(u)
    assert ((domain.low < x) & (x < domain.high)).all()
    np.testing.assert_allclose(domain.release(x), u, atol=1e-10)
