"""The `priors=` of `regress`, as a GLM's arguments or as a Program's distributions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fastmc import dist
from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_positive, suggest
from fastmc.linear.defaults import rounded
from fastmc.linear.priors import CENTRED_INTERCEPT, INTERCEPT, Scale, spell_number
from fastmc.linear.terms import Grouping, group_sds, prior_lines
from fastmc.regression.encoding import Encoder

_PRINTED = re.compile(r"(?P<law>Normal|HalfNormal|Exponential)\((?:mean |(?P<mean>[^,]+), )(?P<scale>.+)\)", re.DOTALL)
_CALL = re.compile(r"(\w+)\(([-+.,e\d ]+)\)")
HORSESHOE = "horseshoe"


def _by_name(priors: Any) -> Mapping[str, Any]:
    if isinstance(priors, list | tuple) and all(isinstance(line, str) and " ~ " in line for line in priors):
        return dict(line.rsplit(" ~ ", 1) for line in priors)
    if not isinstance(priors, Mapping | None):
        raise TypeError(
            f"priors must be a dict such as {{'age': (0, 0.1)}}, 'horseshoe', or a fit's .priors, not {priors!r}."
        )
    return priors or {}


def _is_horseshoe(prior: Any) -> bool:
    return isinstance(prior, str) and prior == HORSESHOE


_TRACED_LAWS = set(dist.__all__) - {"Normal", "HalfNormal", "Exponential"}


def _spell(prior: dist.Distribution) -> str:
    """As a GLM prints its own."""
    if prior.batch_shape or prior.event_shape:
        raise ValueError(f"A prior here is of one number, which {prior!r} is not.")
    values = [spell_number(getattr(prior, name)) for name, _ in prior._arguments]
    if isinstance(prior, dist.Exponential):
        return f"Exponential(mean {1 / prior.rate:.15g})"
    lead = ["0"] * isinstance(prior, dist.HalfNormal)
    return f"{type(prior).__name__}({', '.join(lead + values)})" if values else repr(prior)


def suit_glm(priors: Any, own: Scale | None) -> bool:
    """Whether they are all of the kinds that a GLM has."""
    if _is_horseshoe(priors):
        return False
    for name, prior in _by_name(priors).items():
        kind: Any = dist.HalfNormal if str(name).startswith(("sd(", "centred sd(")) else dist.Normal
        if own and name in (own.name, own.printed_name):
            kind = dist.Exponential if own.order == 1 else dist.HalfNormal if name == own.printed_name else None
        if isinstance(prior, dist.Distribution) and type(prior) is not kind:
            return False
        if isinstance(prior, str) and (prior == HORSESHOE or prior.partition("(")[0] in _TRACED_LAWS):
            return False
    return True


class Choices:
    """Gives each of a Program's parameters the user's prior or else its default, and lists them."""

    def __init__(self, priors: Any, adjust: Callable[[str, Any], Any]) -> None:
        """`adjust` has the last word on each coefficient's default."""
        self.adjust = adjust
        self.for_all_columns = HORSESHOE if _is_horseshoe(priors) else None
        self.given = {} if self.for_all_columns else _by_name(priors)
        self.used, self.known, self.lines = set[str](), list[str](), list[str]()

    def has(self, name: str) -> bool:
        return name in self.given

    def take(self, name: str, default: Any, term: str | None = None, *, is_scale: bool = False) -> Any:
        """A column's prior may be given for its `term`."""
        names = [name, name.replace("centred ", "") if is_scale else term or name]
        given = next((self.given[x] for x in names if x in self.given), self.for_all_columns if term else None)
        self.known += names
        if given is None:
            default = self.adjust(name, default) if isinstance(default, dist.StudentT) else default
            # Rounded, so that the priors that are printed are those in force.
            values = [float(getattr(default, key)) for key, _ in default._arguments]
            prior = type(default)(*(rounded(value, min(abs(value) or 1, values[-1])) for value in values))
            if isinstance(default, dist.Exponential):  # which is printed by its mean
                prior = dist.Exponential(1 / rounded(mean := 1 / default.rate, mean))
        else:
            prior = given if term and _is_horseshoe(given) else _as_distribution(name, given, default, is_scale)
            self.used.add(name)
        self.lines.append(f"{name} ~ {prior if isinstance(prior, str) else _spell(prior)}")
        return prior

    def state(self, lines: list[str]) -> None:
        """Priors that cannot be changed."""
        self.lines += lines
        self.known += [name for name, x in _by_name(lines).items() if self.given.get(name) == x]

    def finish(self) -> list[str]:
        for name in self.given.keys() - self.known:
            known = list(dict.fromkeys(self.known))
            hint = suggest(name, known) or f" It takes {', '.join(map(repr, known[:8]))}."
            raise ValueError(f"priors names {name!r}, which has no prior to set in this model.{hint}")
        return self.lines


def _as_distribution(name: str, prior: Any, default: Any, is_scale: bool) -> dist.Distribution:
    if isinstance(prior, str):
        if (printed := _PRINTED.fullmatch(prior)) and printed["law"] != "Normal":
            scale = float(printed["scale"])
            prior = dist.HalfNormal(scale) if printed["law"] == "HalfNormal" else dist.Exponential(1 / scale)
        elif (call := _CALL.fullmatch(prior)) and call[1] in dist.__all__:
            prior = getattr(dist, call[1])(*map(float, call[2].split(",")))
        else:
            raise ValueError(f"The prior of {name!r} cannot be {prior!r}. Give a distribution from fastmc.dist.")
    elif not isinstance(prior, dist.Distribution):
        mean, scale = _read_pair(name, prior, "Normal")
        scale = check_positive(f"The prior scale of {name!r}", scale)
        if is_scale and (mean != 0 or not isinstance(default, dist.HalfNormal | dist.HalfCauchy | dist.Exponential)):
            raise ValueError(f"Give the prior of {name!r} as a distribution, such as dist.{default!r}.")
        of_scale = dist.Exponential(1 / scale) if isinstance(default, dist.Exponential) else dist.HalfNormal(scale)
        prior = of_scale if is_scale else dist.Normal(mean, scale)
    own, allowed = prior._range, default._range
    if not isinstance(own, type(allowed)) or own.low < allowed.low or own.high > allowed.high:
        raise ValueError(f"{name!r} must be {allowed.requirement}, so its prior cannot be {prior!r}.")
    return cast(dist.Distribution, prior)


def read_priors(
    priors: Any, encoder: Encoder, own: Scale | None, groupings: Sequence[Grouping]
) -> tuple[dict[str, float], dict[str, float]]:
    """`prior_mean` and `prior_scale`."""
    priors = {name: _spell(x) if isinstance(x, dist.Distribution) else x for name, x in _by_name(priors).items()}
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
    for name, prior in sorted(priors.items(), key=lambda item: item[0] in coefficients):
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
