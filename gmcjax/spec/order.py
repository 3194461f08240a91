"""The order in which a design's variables can be drawn, and whether its margins hold as stated."""

from collections.abc import Collection
from functools import lru_cache

from gmcjax.arguments import listing
from gmcjax.errors import SpecError
from gmcjax.spec.design import Design, used_by
from gmcjax.spec.links import LINKS


@lru_cache(maxsize=64)
def _peel(design: Design) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Take off, from the end, each variable that nothing left needs. Return the rest, and those.

    Taking one off never blocks another, so this finds an order whenever there is one.
    """
    left, order = list(design.names), []
    needs = {variable.name: variable.parents for variable in design.variables}
    while left:
        needed = used_by(design.ties_among(left)).union(*(needs[name] for name in left))
        if not (free := [name for name in left if name not in needed]):
            break
        order.append(free[-1])
        left.remove(free[-1])
    return tuple(left), tuple(reversed(order))


def why_invalid(design: Design) -> str | None:
    """Explain why no order exists, or return None if one does."""
    stuck, _ = _peel(design)
    if not stuck:
        return None
    last = stuck[-1]
    tie = next(tie for tie in design.ties_among(stuck) if last in tie.uses)
    members = (
        [design.members[i] for i in tie.slot] if isinstance(tie.slot, tuple) else design.members
    )
    return (
        f"{tie.where} uses {last!r}, which cannot be drawn before the later of {listing(members)}. "
        "The copula is then no density, and the margins are not the stated ones."
    )


def sampling_order(design: Design) -> tuple[str, ...]:
    """Return the spec's order, changed only where a parameter of the copula demands it."""
    if reason := why_invalid(design):
        raise SpecError(f"{reason} Use only variables that come before that member.")
    return _peel(design)[1]


def ancestors(design: Design, names: Collection[str], cut: Collection[str] = ()) -> set[str]:
    """Return these variables and all that they descend from, by paths that avoid `cut`."""
    found = set(names).difference(cut)
    for variable in reversed(design.variables):
        if variable.name in found:
            found |= variable.parents.difference(cut)
    return found


def lasting_cautions(design: Design) -> list[str]:
    """Return the reasons why a margin is not as stated, whatever else is intervened on."""
    cautions = [
        f"{tie.where} uses the member {name!r}, so the later member does not have its stated "
        "margin, even under an intervention on the treatment. Use only covariates outside the "
        "copula, or the treatment, to keep it."
        for tie in design.ties_among(design.members)
        for name in sorted(tie.uses.intersection(design.members))[:1]
    ]
    for child in design.members:
        for parent in sorted(design[child].parents.intersection(design.members)):
            if not _independent(design, parent, child):
                cautions.append(
                    f"{child} has {parent} as a parent, and the copula ties them too. Its stated "
                    f"law holds under do({parent}), but not given {parent}. To keep both, make "
                    "their Gaussian correlation 0."
                )
    return cautions


def intervention_cautions(design: Design, set_by_hand: Collection[str]) -> list[str]:
    """Return the reasons why a margin is not as stated under this intervention."""
    return [
        f"{tie.where} uses {name!r}, which descends from a member and is not intervened on, so the "
        f"later member does not have its stated margin. Add {name!r} to do=, or take it out of "
        "the formula."
        for tie in design.ties_among(design.members)
        for name in sorted(tie.uses.difference(design.members))
        if ancestors(design, [name], set_by_hand).intersection(design.members)
    ]


def _independent(design: Design, a: str, b: str) -> bool:
    if design.copula is None or design.copula.name == "independence":
        return True
    zero_at_zero = (LINKS["identity"], LINKS["tanh"])
    return design.copula.name == "gaussian" and all(
        not tie.terms and tie.link in zero_at_zero for tie in design.ties_among([a, b])
    )
