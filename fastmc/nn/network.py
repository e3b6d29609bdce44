"""A highway network with its data and prior, as a model with rows."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, log_softmax

from fastmc._common.arrays import as_vector, check_each
from fastmc._common.checks import check_choice, check_count, check_flag, check_memory, check_positive, check_rng
from fastmc._common.labels import align_rows
from fastmc._common.threads import map_blocks
from fastmc._common.transport import check_agreement, check_shapes, storable
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import Variable
from fastmc._core.nn.network import NetworkDensity, Stack
from fastmc.geometry.normal import MultiNormal
from fastmc.models.base import ContinuousModel
from fastmc.models.space import Space
from fastmc.nn.data import Scaling, class_numbers, read_inputs, read_labels, read_targets, text_columns
from fastmc.nn.gates import Gates
from fastmc.nn.layers import Layer, make_layers

FAMILIES = ["categorical", "gaussian"]
_WORK_PER_BLOCK = 200_000_000  # multiply-adds between two chances for Ctrl-C
_SHUT = -1e4  # a gate bias at which T is zero to rounding


@storable
class HighwayNetwork(ContinuousModel):
    """The posterior over the weights of a highway network, or of a plain one.

    A highway layer gives ``T * H + (1 - T) * x``, where ``H = activation(W x + b)`` and the gate is
    ``T = sigmoid(W_T x + b_T)``. The first hidden layer is plain, as is any that changes the width; the output
    layer is linear. `optimize.minimize` trains it and the stochastic-gradient samplers sample it. Its methods
    take the flat parameter vector `theta` that those return.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels for "categorical". For "gaussian", real values, in one column or several.
    family : {"categorical", "gaussian"}
    depth : int
        Hidden layers, the first included. With 0 the model is linear.
    width : int, or one for each hidden layer
    activation : {"tanh", "relu"}
    gated : bool
        False makes every layer plain.
    gate_bias : float, optional
        Where the gates' biases start, and their prior mean. By default ``-log(depth)``.
    init : {"glorot", "identity"}
        "identity" centres the start and the prior of each square hidden layer's W on the identity matrix.
    prior_scale : float
        The sd of the independent normal priors on all weights and biases.
    sigma : float or one for each output, optional
        The noise sd of "gaussian", in y's units. By default it is a parameter, "log_sigma", whose prior is
        normal with sd 1 around the log of y's sd (around 0 without `standardize`).
    standardize : bool
        Whether the network sees each column of X, and of a real y, at mean 0 and sd 1. Predictions and
        densities are in the user's units either way.

    References
    ----------
    Srivastava, Greff and Schmidhuber (2015). Training very deep networks. NIPS 28.
    """

    is_users_code = has_one_mode = False
    space = Space()

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        family: str = "categorical",
        *,
        depth: int = 10,
        width: int | Sequence[int] = 32,
        activation: str = "tanh",
        gated: bool = True,
        gate_bias: float | None = None,
        init: str = "glorot",
        prior_scale: float = 1.0,
        sigma: ArrayLike | None = None,
        standardize: bool = True,
    ) -> None:
        self.family = check_choice("family", family, FAMILIES)
        self.prior_scale = check_positive("prior_scale", prior_scale, below=1e100)
        if self.prior_scale < 1e-100:
            raise ValueError(f"prior_scale must be at least 1e-100, not {prior_scale}.")
        check_flag("standardize", standardize)
        X, y = align_rows(X=X, y=y)
        inputs, self.columns = read_inputs(X), text_columns(X)
        self.n_rows, self._x_scaling = len(inputs), Scaling.of(inputs, standardize)
        self._inputs = self._x_scaling("X", inputs)
        if family == "categorical":
            if sigma is not None:
                raise ValueError("sigma applies to the gaussian family, not to 'categorical'.")
            self.classes, codes = np.unique(read_labels(y, self.n_rows), return_inverse=True)
            if len(self.classes) < 2:
                raise ValueError(f"y has only one class, {self.classes.tolist()[0]!r}, and needs at least two.")
            self._targets, n_outputs = codes.astype(float)[:, None], len(self.classes)
            self._y_scaling = Scaling.of(np.empty((0, n_outputs)), standardize=False)
        else:
            targets = read_targets(y, self.n_rows)
            self._y_shape, targets = targets.shape[1:], targets.reshape(self.n_rows, -1)
            self._y_scaling, n_outputs = Scaling.of(targets, standardize), targets.shape[1]
            self._targets = self._y_scaling("y", targets)
        self.sigma = None if sigma is None else as_vector("sigma", sigma, n_outputs, broadcast=True).copy()
        if self.sigma is not None:
            check_each("sigma", self.sigma, self.sigma > 0, "it must be positive")
        self.layers = make_layers(inputs.shape[1], n_outputs, depth, width, activation, gated, gate_bias, init)
        learns_sigma = family == "gaussian" and sigma is None
        self._log_sigma_mean = np.log(self._y_scaling.scale) if learns_sigma else np.empty(0)
        self.variables = (*self.layers.variables(), *[Variable("log_sigma", (n_outputs,))] * learns_sigma)
        self.dim = self.layers.n_parameters + len(self._log_sigma_mean)

    def _check_loaded(self) -> None:
        (n_inputs, *_, n_outputs), is_real = self.layers.sizes, self.family != "categorical"
        n_sigmas = n_outputs * (is_real and self.sigma is None)
        check_agreement(self, self.dim == self.layers.n_parameters + n_sigmas == sum(v.size for v in self.variables))
        check_shapes(self._x_scaling, centre=(n_inputs,), scale=(n_inputs,))
        check_shapes(self._y_scaling, centre=(n_outputs,), scale=(n_outputs,))
        check_shapes(self, True, _inputs=(self.n_rows, n_inputs), _log_sigma_mean=(n_sigmas,))
        check_shapes(self, True, _targets=(self.n_rows, n_outputs if is_real else 1))
        check_agreement(self, is_real or np.isin(self._targets, np.arange(n_outputs)).all())

    def __repr__(self) -> str:
        return (
            f"<HighwayNetwork: {self.family}, {self.n_rows:,} rows, {self.layers.depth} {self.layers.activation} "
            f"layers of which {len(self.layers.highway)} are gated, {self.dim:,} parameters>"
        )

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        return self.layers.activation != "relu" or self.layers.depth == 0

    @cached_property
    def _stack(self) -> Stack:
        return self.layers.compile()

    @property
    def prior(self) -> MultiNormal:
        """Independent normals, with a `mean` and an `sd` for each parameter."""
        sd = np.full(self.dim, self.prior_scale)
        sd[self.layers.n_parameters :] = 1
        return MultiNormal(np.append(self.layers.centre(), self._log_sigma_mean), sd)

    @cached_property
    def rows(self) -> NetworkDensity:
        self.check_data()
        log_units = np.log(self._y_scaling.scale)
        log_sigma = (0 if self.sigma is None else np.log(self.sigma)) - log_units
        categorical, prior = self.family == "categorical", self.prior
        return NetworkDensity(
            self._stack, self._inputs, self._targets, categorical, log_sigma, -log_units.sum(), prior.mean, prior.sd
        )

    @property
    def density(self) -> NetworkDensity:
        return self.rows

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray]:
        """The log of prior times likelihood, every constant included, and its gradient.

        Parameters
        ----------
        theta : array of shape (dim,)
        """
        return self.density.evaluate(self._point(theta))

    def initial_point(self, rng: Seed = None) -> FloatArray:
        """Random starting weights: Glorot's uniform draws, around the prior's mean.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
        """
        return np.append(self.layers.draw(check_rng(rng)), self._log_sigma_mean)

    def subset(self, rows: np.ndarray) -> "HighwayNetwork":
        """The same network, scaling and prior, with only these training rows.

        Parameters
        ----------
        rows : array of int, or a mask
        """
        part = copy.copy(self)
        part._inputs, part._targets = self._inputs[rows], self._targets[rows]
        part.n_rows = len(part._inputs)
        if part._inputs.ndim != 2 or part.n_rows == 0:
            raise ValueError("rows must be a list or mask that selects at least one row.")
        return part

    def without_rows(self) -> "HighwayNetwork":
        """A copy that can predict, and holds no training data."""
        empty = copy.copy(self)
        empty._inputs, empty._targets, empty.n_rows = self._inputs[:0], self._targets[:0], 0
        return empty

    def check_data(self) -> None:
        if self.n_rows == 0:
            raise ValueError("This network was saved without its training rows. Pass X, or save it with data=True.")

    def split(self, theta: ArrayLike) -> list[Layer]:
        """Each layer's ``weights, gate_weights, bias, gate_bias``, the output layer last. They are views of theta.

        Parameters
        ----------
        theta : array of shape (dim,)
        """
        return self.layers.split(self._point(theta))

    def batch_loss(self, theta: ArrayLike, rows: ArrayLike, *, variances: bool = False) -> tuple[Any, ...]:
        """The mean negative log likelihood of these training rows, with no prior, and its gradient.

        Parameters
        ----------
        theta : array of shape (dim,)
        rows : array of int
        variances : bool
            Whether to add the variances of those two means, which makes the four things that a line search needs.
        """
        chosen = np.asarray(rows)
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or (m := len(chosen)) < 1 + variances:
            raise ValueError(f"rows must be a list of {1 + variances} or more whole numbers.")
        if not 0 <= chosen.min() <= chosen.max() < self.n_rows:
            raise ValueError(f"rows must lie from 0 to {self.n_rows - 1}.")
        values, gradient, squares = self.rows.sums(
            self._point(theta), np.ascontiguousarray(chosen, np.int64), -1 / m, variances
        )
        if not variances:
            return values.sum(), gradient
        var_g = np.maximum(m * squares - gradient**2, 0) / (m - 1)
        return values.sum(), gradient, m * values.var(ddof=1), var_g

    def _point(self, theta: ArrayLike) -> FloatArray:
        return as_vector("theta", self.match_names(theta), self.dim)

    def _read(self, X: ArrayLike | None) -> FloatArray:
        if X is None:
            self.check_data()
            return self._inputs
        return self._x_scaling("X", read_inputs(X, self.columns, self.layers.sizes[0]))

    def _forward(self, theta: FloatArray, inputs: FloatArray, with_gates: bool = False) -> FloatArray:
        def block(start: int, stop: int) -> FloatArray:
            return self._stack.predict(theta, inputs[start:stop], with_gates)

        return np.concatenate(list(map_blocks(block, len(inputs), max(_WORK_PER_BLOCK // self.dim, 32), 1)))

    def _mean_prediction(self, theta: ArrayLike, X: ArrayLike | None) -> FloatArray:
        thetas, inputs = np.asarray(self.match_names(theta)), self._read(X)
        if thetas.ndim < 2 or thetas.shape[-1] != self.dim:
            thetas = self._point(theta)
        if thetas.size == 0:
            raise ValueError("theta holds no draws.")
        total = np.zeros((len(inputs), self.layers.sizes[-1]))
        for each in (draws := thetas.reshape(-1, self.dim)):
            outputs = self._forward(as_vector("theta", each, self.dim), inputs)
            total += np.exp(log_softmax(outputs, axis=1)) if self.family == "categorical" else outputs
        return total / len(draws)

    def predict_proba(self, theta: ArrayLike, X: ArrayLike | None = None) -> FloatArray:
        """The probability of each of `classes` for the rows of X, by default the training rows.

        Parameters
        ----------
        theta : array of shape (..., dim)
            One point, or draws over which to average.
        X : array or DataFrame of shape (rows, columns), optional
        """
        if self.family != "categorical":
            raise ValueError("Only the categorical family has class probabilities. Use predict.")
        return self._mean_prediction(theta, X)

    def predict(self, theta: ArrayLike, X: ArrayLike | None = None) -> np.ndarray:
        """The likeliest class, or the mean of y, for the rows of X.

        Parameters
        ----------
        theta : array of shape (..., dim)
            One point, or draws over which to average.
        X : array or DataFrame of shape (rows, columns), optional
        """
        mean = self._mean_prediction(theta, X)
        if self.family == "categorical":
            return self.classes[mean.argmax(axis=1)]
        return (self._y_scaling.centre + self._y_scaling.scale * mean).reshape(len(mean), *self._y_shape)

    def loss(self, theta: ArrayLike, X: ArrayLike | None = None, y: ArrayLike | None = None) -> float:
        """The mean of `row_losses`.

        Parameters
        ----------
        theta, X, y
            As for `row_losses`.
        """
        return float(self.row_losses(theta, X, y).mean())

    def constant_loss(self) -> float:
        """The training loss of the best prediction that ignores X, with its own noise sd if y is real."""
        if self.family == "categorical":
            shares = np.bincount(self._targets[:, 0].astype(int)) / self.n_rows
            return float(entr(shares).sum())
        sd = self._y_scaling.scale * Scaling.of(self._targets, standardize=True).scale
        return float(np.log(np.sqrt(2 * np.pi * np.exp(1)) * sd).sum())

    def row_losses(self, theta: ArrayLike, X: ArrayLike | None = None, y: ArrayLike | None = None) -> FloatArray:
        """The negative log likelihood of each row of X and y, by default the training rows.

        Parameters
        ----------
        theta : array of shape (dim,)
        X : array or DataFrame of shape (rows, columns), optional
        y : array of shape (rows,) or (rows, outputs), optional
        """
        if (X is None) != (y is None):
            raise ValueError("Pass both X and y, or neither for the training rows.")
        X, y = align_rows(X=X, y=y)
        theta, inputs = self._point(theta), self._read(X)
        outputs, n = self._forward(theta, inputs), len(inputs)
        if self.family == "categorical":
            codes = self._targets[:, 0].astype(int) if y is None else class_numbers(read_labels(y, n), self.classes)
            return -log_softmax(outputs, axis=1)[np.arange(n), codes]
        targets = self._targets
        if y is not None:
            if (targets := read_targets(y, n).reshape(n, -1)).shape != outputs.shape:
                raise ValueError(f"y has {targets.shape[1]} columns, but the network predicts {outputs.shape[1]}.")
            targets = self._y_scaling("y", targets)
        sigma = np.exp(theta[self.layers.n_parameters :]) if self.sigma is None else self.sigma
        z = (targets - outputs) * (self._y_scaling.scale / sigma)
        return (0.5 * z**2 + np.log(np.sqrt(2 * np.pi) * sigma)).sum(axis=1)

    def _highway_layers(self) -> list[int]:
        if not self.layers.highway:
            raise ValueError("This network has no highway layers. They need gated=True and two layers of one width.")
        return self.layers.highway

    def gates(self, theta: ArrayLike, X: ArrayLike | None = None) -> Gates:
        """The transform gates for the rows of X, by default the training rows.

        Parameters
        ----------
        theta : array of shape (dim,)
        X : array or DataFrame of shape (rows, columns), optional
        """
        theta, inputs, highway = self._point(theta), self._read(X), self._highway_layers()
        biases = [layer.gate_bias for layer in self.layers.split(theta) if layer.gate_bias.size]
        widths = np.array([len(bias) for bias in biases])
        present = np.arange(widths.max()) < widths[:, None]
        check_memory(24.0 * len(inputs) * present.size, f"The gates of {len(inputs):,} rows", "Pass fewer rows as X.")
        bias, values = np.full(present.shape, np.nan), np.full((len(inputs), *present.shape), np.nan)
        bias[present], values[:, present] = np.concatenate(biases), self._forward(theta, inputs, with_gates=True)
        return Gates(np.array(highway), bias, values)

    def lesion(self, theta: ArrayLike, layer: int) -> FloatArray:
        """A copy of theta in which this highway layer's gates are shut, so that it passes its input on unchanged.

        Parameters
        ----------
        theta : array of shape (dim,)
        layer : int
            Among the hidden layers, counting from 0.
        """
        if check_count("layer", layer, minimum=0) not in self._highway_layers():
            raise ValueError(f"Layer {layer} is not a highway layer. Layers count from 0, and the first is plain.")
        lesioned = self._point(theta).copy()
        parts = self.layers.split(lesioned)[int(layer)]
        parts.gate_weights[:], parts.gate_bias[:] = 0, _SHUT
        return lesioned

    def lesions(self, theta: ArrayLike, X: ArrayLike | None = None, y: ArrayLike | None = None) -> dict[int, float]:
        """For each highway layer, the `loss` with that layer alone shut and no retraining.

        Parameters
        ----------
        theta, X, y
            As for `row_losses`.
        """
        return {layer: self.loss(self.lesion(theta, layer), X, y) for layer in self._highway_layers()}
