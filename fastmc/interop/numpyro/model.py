"""The model that `from_numpyro` returns."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import distributions, handlers
from numpyro.distributions.transforms import biject_to

from fastmc._common.source import Source
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc.interop.likelihoods import LIKELIHOODS
from fastmc.interop.lowered import LoweredModel, Parts, Prior, lowered_map
from fastmc.interop.numpyro.lowering import evaluate

# The families that can be re-centred, with fastmc.dist's name for each of their attributes.
_FAMILIES = {
    name: {"loc": "loc", "scale": "scale"} for name in ("Normal", "Cauchy", "Laplace", "Logistic", "LogNormal")
}
_FAMILIES["StudentT"] = {"df": "df", "loc": "loc", "scale": "scale"}
_FAMILIES["MultivariateNormal"] = {"mean": "loc", "chol": "scale_tril"}
# The name of each that we compute ourselves among LIKELIHOODS, and its arguments.
_OBSERVED: dict[type, tuple[str, Callable[[Any], list[Any]]]] = {
    distributions.BernoulliLogits: ("logit", lambda d: [d.logits]),
    distributions.CategoricalLogits: ("softmax", lambda d: [d.logits]),
    distributions.OrderedLogistic: ("ordinal", lambda d: [d.predictor, d.cutpoints]),
    distributions.NegativeBinomial2: ("counts", lambda d: [d.concentration / d.rate, d.concentration]),
}
_LOG_BETA_ERROR = 1e-6  # relative, of the function by which NumPyro computes a negative binomial


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Whatever the user's setting, which is left alone."""

    @functools.wraps(function)
    def wrapped(*args: Any, **options: Any) -> Any:
        with jax.enable_x64(True):
            return function(*args, **options)

    return wrapped


def _widened(value: Any) -> Any:
    if not isinstance(value, np.ndarray | jax.Array):
        return value
    return np.array(value, float if jnp.issubdtype(value.dtype, jnp.floating) else None)


def _is_latent(site: Mapping[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _observed(sites: Mapping[str, Any]) -> dict[str, Any]:
    return {name: site for name, site in sites.items() if site["type"] == "sample" and site["is_observed"]}


def _log_probability(site: Mapping[str, Any]) -> Any:
    logp = site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"])
    for is_valid in _argument_checks(site["fn"]):
        logp = jnp.where(is_valid, logp, -jnp.inf)
    return logp


def _argument_checks(distribution: Any) -> Iterator[Any]:
    """NumPyro's log_prob may be finite where an argument is out of range, as for a negative rate and no events."""
    for name, constraint in ({} if distribution.event_dim else distribution.arg_constraints).items():
        if hasattr(constraint, "lower_bound") and (value := getattr(distribution, name, None)) is not None:
            yield (value >= constraint.lower_bound) & (value <= getattr(constraint, "upper_bound", jnp.inf))
    is_masked_out = jnp.logical_not(getattr(distribution, "_mask", True))
    parts = [vars(distribution).get(name) for name in ("base_dist", "_component_distribution")]
    for part in filter(None, [*parts, *vars(distribution).get("_component_distributions", ())]):
        inner_axes = tuple(range(len(distribution.batch_shape) - len(part.batch_shape), 0))
        for is_valid in _argument_checks(part):
            yield is_masked_out | (
                jnp.broadcast_to(is_valid, part.batch_shape).all(inner_axes) if inner_axes else is_valid
            )


def _unmasked(distribution: Any) -> Any:
    if isinstance(distribution, distributions.ExpandedDistribution | distributions.MaskedDistribution):
        return _unmasked(distribution.base_dist).expand(distribution.batch_shape)
    return distribution


def _core(distribution: Any) -> Any:
    while isinstance(distribution, distributions.ExpandedDistribution | distributions.Independent):
        distribution = distribution.base_dist
    return distribution


def _as_our_likelihood(site: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """An observed site's name among LIKELIHOODS, and its arguments."""
    if site["scale"] is not None or type(core := _core(site["fn"])) not in _OBSERVED:
        return "as given", [_log_probability(site)]
    name, arguments_of = _OBSERVED[type(core)]
    y = jnp.broadcast_to(site["value"], jnp.broadcast_shapes(jnp.shape(site["value"]), site["fn"].shape()))
    return name, [y, *arguments_of(core)]


def _joined(arrays: Any) -> Any:
    return jnp.concatenate([jnp.ravel(array).astype(float) for array in arrays])


class NumPyroModel(LoweredModel):
    """A NumPyro model with its arguments. A draw has its latent sites, and then its deterministic ones."""

    @_in_float64
    def __init__(self, function: Callable[..., Any], args: Any, options: Any) -> None:
        # Kept as NumPy's arrays, since JAX's would lose their precision in a pickle.
        self.function, self.inputs = function, jax.tree.map(_widened, (args, options))
        self.is_jax = [isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((args, options))]
        jax.eval_shape(self._survey)
        self._lower("jax")
        self.has_prior &= not self.lacking

    def _sites(self, value_of: Callable[[Any], Any], key: Any = None) -> dict[str, Any]:
        model = handlers.substitute(
            self.function, substitute_fn=lambda site: value_of(site) if _is_latent(site) else None
        )
        seeded = handlers.seed(model, jax.random.key(0) if key is None else key)
        leaves, structure = jax.tree.flatten(self.inputs)
        with jax.ensure_compile_time_eval():
            leaves = [jnp.asarray(leaf) if is_jax else leaf for leaf, is_jax in zip(leaves, self.is_jax, strict=True)]
        args, options = jax.tree.unflatten(structure, leaves)
        sites = handlers.trace(seeded).get_trace(*args, **options)
        # obs_mask= imputes every row, and gives no density to those that it does not use. They become predictions.
        for name in sites:
            if f"{name}_observed" in sites and (imputed := sites.get(f"{name}_unobserved")):
                imputed["fn"] = _unmasked(imputed["fn"])
        return sites

    def _survey(self) -> None:
        def at_origin(site: Any) -> Any:
            if site["fn"].support.is_discrete:
                raise ValueError(
                    f"fastmc samples only continuous NumPyro sites, and cannot take the discrete {site['name']!r}. "
                    "Sum it out, for example with MixtureSameFamily."
                )
            try:
                transform = biject_to(site["fn"].support)
            except NotImplementedError:
                raise ValueError(
                    f"NumPyro has no unconstrained form of the site {site['name']!r}. Give it a reparameteriser "
                    "with numpyro.handlers.reparam."
                ) from None
            shape = site["fn"].shape(site["kwargs"].get("sample_shape") or ())
            return transform(jnp.zeros(transform.inverse_shape(shape)))

        sites = self._sites(at_origin)
        for name, site in sites.items():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"The plate {name!r} takes a random subsample. Use all the data.")
        # From the whole trace, since inside a scan a site has the shape of one step.
        self.layout: dict[str, tuple[int, tuple[int, ...], str]] = {}  # its first coordinate, their shape, its family
        self.dim, angles = 0, dict[str, range]()
        for site in filter(_is_latent, sites.values()):
            shape = tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"])))
            self.layout[site["name"]] = self.dim, shape, (family := type(_core(site["fn"])).__name__)
            angles |= {site["name"]: range(self.dim, self.dim + math.prod(shape))} if family == "VonMises" else {}
            self.dim += math.prod(shape)
        if not self.dim:
            raise ValueError("The NumPyro model has no latent sites, so there is nothing to sample.")
        latent = [site for site in sites.values() if _is_latent(site)]
        self.variables = tuple(Variable(site["name"], jnp.shape(site["value"])) for site in self._reported(sites))
        self.n_parameters, self.source = len(latent), Source({}, {}, {}, tuple(sites))
        self._declare_angles(angles)
        self.likelihoods = {name: _as_our_likelihood(site)[0] for name, site in _observed(sites).items()}
        self._slack = _LOG_BETA_ERROR * ("counts" in self.likelihoods.values())
        is_weighted = any(site["scale"] is not None for site in latent)
        improper = {"ImproperUniform", "MaskedDistribution"}
        self.has_prior = not is_weighted and improper.isdisjoint(family for _, _, family in self.layout.values())

    def _reported(self, sites: Mapping[str, Any]) -> list[Any]:
        return [*filter(_is_latent, sites.values()), *(s for s in sites.values() if s["type"] == "deterministic")]

    def _at_point(self, point: Any) -> tuple[dict[str, Any], list[Any]]:
        """The sites, and each latent one's log Jacobian."""
        free = {name: point[at : at + math.prod(shape)].reshape(shape) for name, (at, shape, _) in self.layout.items()}

        def constrained(site: Any) -> Any:
            return biject_to(site["fn"].support)(free[site["name"]][site["infer"].get("_scan_current_index", ...)])

        sites = self._sites(constrained)
        return sites, [
            jnp.sum(biject_to(sites[name]["fn"].support).log_abs_det_jacobian(own, sites[name]["value"]))
            for name, own in free.items()
        ]

    def _at_values(self, theta: Any) -> dict[str, Any]:
        free = self.variables[: self.n_parameters]
        pieces = jnp.split(theta, np.cumsum([variable.size for variable in free])[:-1])
        given = {variable.name: piece.reshape(variable.shape) for variable, piece in zip(free, pieces, strict=True)}
        return self._sites(lambda site: given[site["name"]])

    def _terms(self, point: Any) -> tuple[list[Any], dict[str, Any], list[Any]]:
        sites, log_jacobians = self._at_point(point)
        priors, likelihoods, added = [], {}, []
        for site, log_jacobian in zip(filter(_is_latent, sites.values()), log_jacobians, strict=True):
            names = _FAMILIES.get(type(core := _core(site["fn"])).__name__, {})
            arguments = {ours: getattr(core, theirs) for ours, theirs in names.items()}
            priors.append((jnp.sum(_log_probability(site)) + log_jacobian, arguments))
        for name, site in _observed(sites).items():
            if isinstance(_core(site["fn"]), distributions.Unit):
                added.append(_log_probability(site))
            else:
                likelihoods[name] = _as_our_likelihood(site)[1]
        return priors, likelihoods, added

    @_in_float64
    def _run(self, function: Callable[[Any], Any], vector: Any) -> Any:
        """A function of JAX's, on a traced vector."""
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(np.zeros(vector.shape))
        needed = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)[0]
        return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(closed.replace(jaxpr=needed), [vector]))

    def _parts(self, point: Any) -> Parts:
        priors, likelihoods, added = self._run(self._terms, point)
        priors = [
            Prior(term, first, np.zeros(shape), family if arguments else None, arguments)
            for (term, arguments), (first, shape, family) in zip(priors, self.layout.values(), strict=True)
        ]
        terms = {site: LIKELIHOODS[self.likelihoods[site]](*arguments) for site, arguments in likelihoods.items()}
        return Parts(priors, terms, added)

    @staticmethod
    def _jitted(sites_of: Callable[[Any], tuple[dict[str, Any], list[Any]]], dim: int) -> Density:
        def logp(vector: Any) -> Any:
            sites, log_jacobians = sites_of(vector)
            terms = [jnp.sum(_log_probability(site)) for site in sites.values() if site["type"] == "sample"]
            return sum(terms) + sum(log_jacobians)

        return PythonDensity(_in_float64(jax.jit(jax.value_and_grad(logp))), True, dim)

    @cached_property
    def _own_density(self) -> Density:
        return self._jitted(self._at_point, self.dim)

    @cached_property
    def _users_density(self) -> Density:
        return self._jitted(lambda theta: (self._at_values(theta), []), self.n_free)

    def _real(self, point: FloatArray) -> float:
        return self._own_density.evaluate(point)[0]

    def _on_users_scale(self, theta: FloatArray) -> tuple[float, FloatArray | None]:
        return self._users_density.evaluate(theta)

    def _as_map(self, function: Callable[[Any], Any], n_inputs: int) -> Callable[[FloatArray], FloatArray]:
        batched = _in_float64(jax.jit(lambda rows: jax.lax.map(function, rows)))
        return lowered_map(lambda x: [self._run(function, x)], n_inputs) or (lambda rows: np.array(batched(rows)))

    def _unconstrained(self, sites: Mapping[str, Any]) -> Any:
        return _joined(biject_to(site["fn"].support).inv(site["value"]) for site in sites.values() if _is_latent(site))

    @cached_property
    def _forward(self) -> Callable[[FloatArray], FloatArray]:
        def forward(point: Any) -> Any:
            sites, log_jacobians = self._at_point(point)
            return _joined([sum(log_jacobians), *(site["value"] for site in self._reported(sites))])

        return self._as_map(forward, self.dim)

    @cached_property
    def _backward(self) -> Callable[[FloatArray], FloatArray]:
        return self._as_map(lambda theta: self._unconstrained(self._at_values(theta)), self.n_free)

    @cached_property
    def _drawn(self) -> Callable[[np.ndarray], Any]:
        def draw(seed: Any) -> Any:
            return self._unconstrained(self._sites(lambda site: None, jax.random.key(seed)))

        return _in_float64(jax.jit(lambda seeds: jax.lax.map(draw, seeds)))

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        return self._forward(points)[:, 1 : None if is_whole else 1 + self.n_free]

    def _log_jacobians(self, points: FloatArray) -> FloatArray:
        return self._forward(points)[:, 0]

    def _points(self, thetas: FloatArray) -> FloatArray:
        return self._backward(thetas)

    def _prior_points(self, n: int, rng: np.random.Generator) -> FloatArray:
        return np.array(self._drawn(rng.integers(2**63, size=n)))
