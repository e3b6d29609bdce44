"""The `priors=` of `regress`, as a GLM's arguments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_positive, suggest
from fastmc.linear.priors import CENTRED_INTERCEPT, INTERCEPT, Scale
from fastmc.linear.terms import Grouping, group_sds, prior_lines
from fastmc.regression.encoding import Encoder

_PRINTED = re.compile(r"(?P<law>Normal|HalfNormal|Exponential)\((?:mean |(?P<mean>[^,]+), )(?P<scale>.+)\)", re.DOTALL)


def read_priors(
    priors: Any, encoder: Encoder, own: Scale | None, groupings: Sequence[Grouping]
) -> tuple[dict[str, float], dict[str, float]]:
    """`prior_mean` and `prior_scale`."""
    if isinstance(priors, list | tuple) and all(isinstance(line, str) and " ~ " in line for line in priors):
        priors = dict(line.rsplit(" ~ ", 1) for line in priors)
    if not isinstance(priors, Mapping | None):
        raise TypeError(f"priors must be a dict such as {{'age': (0, 0.1)}}, or a fit's .priors, not {priors!r}.")
    coefficients = [INTERCEPT, CENTRED_INTERCEPT] * encoder.formula.intercept + encoder.names
    terms = {term.name: term.columns for term in encoder.terms} | {name: (name,) for name in coefficients}
    terms |= {term.label: (term.label,) for term in groupings if term.fixed_sd}
    joined = [*(term.joins for term in groupings[1:]), False]
    centred = [replace(t, is_centred=t.is_intercept and joins) for t, joins in zip(groupings, joined, strict=False)]
    listed = [scale for scale in [own, *group_sds(centred)] if scale]
    scales = {name: scale for scale in listed for name in (scale.name, scale.printed_name)}
    effects = dict(line.rsplit(" ~ ", 1) for line in prior_lines(centred) + prior_lines(groupings))
    means, sds = dict[str, float](), dict[str, float]()
    # Terms go first, so that a coefficient's own prior overrides its term's.
    for name, prior in sorted((priors or {}).items(), key=lambda item: item[0] in coefficients):
        if name in scales:
            law = "Exponential" if scales[name].order == 1 else "HalfNormal"
            mean, scale = _read_pair(name, prior, law)
            if mean != 0:
                raise ValueError(f"The prior of {name!r} takes only a scale, not {prior!r}.")
            sds[name] = check_positive(f"The prior scale of {name!r}", scale)
        elif name in terms:
            mean, sd = _read_pair(name, prior, "Normal")
            if name not in effects:
                means |= dict.fromkeys(terms[name], mean)
            elif mean != 0:
                raise ValueError(f"{name!r} has so many levels that its prior takes only an sd, not {prior!r}.")
            sds |= dict.fromkeys(terms[name], check_positive(f"The prior sd of {name!r}", sd))
        elif name not in effects:
            known = [*coefficients, *scales]
            hint = suggest(name, [*terms, *scales]) or f" It has {', '.join(map(repr, known[:8]))}."
            raise ValueError(f"priors names {name!r}, which is not in the model.{hint}")
        elif not (isinstance(prior, str) and prior == effects[name]):
            raise ValueError(f"The prior of {name!r} is always {effects[name]}. Give a scale for an sd instead.")
    return means, sds


def _read_pair(name: str, prior: Any, law: str) -> tuple[float, Any]:
    """The mean and scale, from a pair, a scale alone, or the text that a fit prints."""
    if isinstance(prior, str):
        if not (printed := _PRINTED.fullmatch(prior)) or printed["law"] != law:
            raise ValueError(f"The prior of {name!r} is a {law}, and cannot be {prior!r}.")
        prior = float(printed["mean"] or 0), float(printed["scale"])
    if np.shape(prior) not in ((), (2,)):
        raise ValueError(f"The prior of {name!r} must be (mean, sd) or an sd, not {prior!r}.")
    mean, scale = prior if np.ndim(prior) else (0.0, prior)
    if not np.isfinite(mean := float(as_floats(f"The prior mean of {name!r}", mean))):
        raise ValueError(f"The prior mean of {name!r} must be finite, not {mean}.")
    return mean, scale
