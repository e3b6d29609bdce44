"""The one refusal: which method, what it needs, and which models have that."""

from typing import Any

from fastmc.models.base import Model

_PLAIN_GLM = "a GLM without groups"

NEEDS = {
    "real": ("real parameters", "a Program, a Target, a DataTarget, a GLM, a HighwayNetwork or a PyMC model"),
    "sets": ("a set function", "any function from fastmc.subsets; wrap your own as SetFunction(f, n)"),
    "density": ("the rows in memory", "any model that is not on Dask collections, such as a GLM of X.compute()"),
    "gradient": ("a gradient", "a Target with grad=, such as grad='auto', and every other model of real parameters"),
    "mode": ("a mode in the model's own parameters", "any model without groups"),
    "prior": ("a prior that it can draw from", "a Program with proper priors, a GLM or a HighwayNetwork"),
    "rows": (
        "rows to read in batches",
        "a DataTarget, a HighwayNetwork, a Program whose rows each read only their own data, or a GLM in memory "
        "without groups or precision weights",
    ),
    "linear": ("rows that share one linear predictor", _PLAIN_GLM),
    "terms": (
        "rows whose likelihood it can bound",
        f"a Program, a DataTarget with grad='auto', a PyMC or NumPyro model that was lowered, or {_PLAIN_GLM}",
    ),
    "multilevel": ("varying effects or smooths", "a GLM with groups, or that of a formula with (x | g) or s(x)"),
    "remainders": (
        "bounds on the rows' third derivatives",
        f"{_PLAIN_GLM}: logistic, probit, Poisson, gamma or negative binomial",
    ),
    "minorant": ("a Gaussian lower bound on each row's likelihood", f"{_PLAIN_GLM} that is logistic"),
}


class UnsuitedModelError(TypeError, ValueError):
    """A method needs something that the model does not offer."""


def require(model: Any, method: str, *needs: str, instead: str = "") -> Any:
    """The model, if it offers all these things. `instead` is a sentence on what else the user can do."""
    for need in needs:
        if isinstance(model, Model) and model.offers(need):
            continue
        what, who = NEEDS[need]
        if callable(model) and not isinstance(model, Model) and need != "sets":
            instead = "Wrap a log density as fastmc.Target(logp, dim)."
        elif isinstance(model, Model) and not instead:
            instead = "sample(model) chooses a method that suits it."
        message = f"{method} needs {what}, which this {type(model).__name__} does not offer. It takes {who}. {instead}"
        raise UnsuitedModelError(message.rstrip())
    return model


def require_batches(model: Any, method: str) -> None:
    if require(model, f"{method} with batch_size=", "real", "rows").angles:  # whose coordinates have no rows
        raise ValueError(f"{method} reads every row of a model with a periodic parameter. Leave out batch_size=.")
