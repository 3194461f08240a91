"""From a spec's `dist`, a NumPyro class or its name, to a family."""

import re
from collections.abc import Collection

from gmcjax.arguments import listing, suggest
from gmcjax.distributions.margins import continuous, discrete
from gmcjax.distributions.margins.family import Family
from gmcjax.errors import SpecError

_FORMS: dict[str, list[Family]] = {}
for _family in (*continuous.FAMILIES, *discrete.FAMILIES):
    _FORMS.setdefault(_family.name, []).append(_family)
OWN_NAMES = (*_FORMS, "Categorical")


def plain_name(name: str) -> str:
    """Return the form in which names are compared: student_t and StudentT are one name."""
    return re.sub(r"[\s_-]", "", name).lower()


def own_name(dist: object) -> tuple[str, str | None] | None:
    """Return the name of a family implemented here, and the parameter that its suffix asks for."""
    if not isinstance(dist, str):
        if not str(getattr(dist, "__module__", "")).startswith("numpyro.distributions"):
            return None
        dist = getattr(dist, "__name__", "")
    for name in OWN_NAMES:
        for suffix in ("", "probs", "logits"):
            if plain_name(dist) == name.lower() + suffix:
                return name, suffix or None
    return None


def find_family(where: str, dist: object, keys: Collection[str]) -> Family:
    """Return the family, in the form that takes these parameters. Some may be left out."""
    if (own := own_name(dist)) is None:
        return _from_numpyro(where, dist, keys)
    name, suffix = own
    forms = [form for form in _FORMS[name] if suffix is None or suffix in form.domains]
    for form in forms or _FORMS[name]:
        if set(keys) <= set(form.domains):
            return form
    raise unknown_parameter(where, name, keys, [list(f.domains) for f in forms or _FORMS[name]])


def unknown_parameter(
    where: str, family: str, keys: Collection[str], forms: list[list[str]]
) -> SpecError:
    known = list(dict.fromkeys(key for form in forms for key in form))
    takes = "; or ".join(listing(form) for form in forms)
    if unknown := [key for key in keys if key not in known]:
        guess = suggest(unknown[0], known)
        return SpecError(
            f"{where}: {family} has no parameter {unknown[0]!r}. It takes {takes}."
            + (f" {guess}" if guess.endswith("?") else "")
        )
    return SpecError(f"{where}: {family} cannot take {listing(keys)} together. Give {takes}.")


def _from_numpyro(where: str, dist: object, keys: Collection[str]) -> Family:
    from gmcjax.distributions.margins import from_numpyro

    if isinstance(dist, str):
        makers = from_numpyro.makers()
        matches = [maker for name, maker in makers.items() if plain_name(name) == plain_name(dist)]
        if not matches:
            choices = dict.fromkeys([*OWN_NAMES, *makers])
            raise SpecError(f"{where}: there is no family {dist!r}. {suggest(dist, choices)}")
        dist = matches[0]
    if not from_numpyro.is_maker(dist):
        raise SpecError(
            f"{where}: 'dist' must be a NumPyro class or its name, such as dist.Normal or "
            f"'Normal', with no parentheses; not {type(dist).__name__}."
        )
    needed = from_numpyro.parameters(dist)
    if not set(keys) <= set(needed):
        raise unknown_parameter(where, dist.__name__, keys, [list(needed)])
    family = from_numpyro.adapt(dist, tuple(key for key in needed if needed[key] or key in keys))
    if family is None:
        raise SpecError(
            f"{where}: {dist.__name__} is not a family of single numbers with a CDF, so it has no "
            f"quantiles. Use one that is, such as {listing(OWN_NAMES, most=30)}."
        )
    return family
