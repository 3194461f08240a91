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
        (domains.interval(-np.inf, 1, True), "a finite number of at most 1", [-1, 0, 0.5, 1]),
    ],
)
def test_a_domain_holds_what_its_words_say(domain, words, inside):
    assert domains.describe(domain) == words
    assert POINTS[domains.holds(domain, POINTS)].tolist() == inside
    u = np.linspace(-9, 9, 7)
    x, (low, high) = domains.constrain(domain, u), domains.bounds(domain)
    assert ((low < x) & (x < high)).all()
    np.testing.assert_allclose(domains.constrain(domain, x, inverse=True), u, atol=1e-10)
