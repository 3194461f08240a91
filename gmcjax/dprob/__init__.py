"""D-probabilities: judge and weight linear models against a Gaussian-process reference.

The method is Li and Dunson's, "Comparing and weighting imperfect models using D-probabilities"
(arXiv:1611.01241).
"""

from gmcjax.dprob.api import compare, fit_reference
from gmcjax.dprob.comparison import Comparison
from gmcjax.dprob.ranking import Ranking
from gmcjax.dprob.reference import Reference
from gmcjax.dprob.verdict import Verdict

__all__ = ["Comparison", "Ranking", "Reference", "Verdict", "compare", "fit_reference"]
