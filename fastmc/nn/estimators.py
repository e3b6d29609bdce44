"""Highway networks that follow scikit-learn's conventions, without depending on it."""

import copy
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_count, check_flag, check_rng, suggest
from fastmc._common.labels import align_rows
from fastmc._common.transport import check_shapes, storable
from fastmc._common.types import FloatArray, Seed
from fastmc.nn.data import read_labels, read_targets
from fastmc.nn.gates import Gates
from fastmc.nn.network import HighwayNetwork
from fastmc.nn.training import train
from fastmc.results.problems import warn_of
from fastmc.results.stored import Stored

_LEAST_EVALUATIONS, _LEAST_EPOCHS = 2000, 10
_LEAST_GAIN = 0.01  # in loss, over a constant prediction

_SHARED_DOC = """

    It is trained by `optimize.minimize`, so there is no learning rate. Columns are standardised. The result is
    a point on the way to a mode of the posterior of a `HighwayNetwork`, and carries no uncertainty.

    Parameters
    ----------
    depth : int
        Hidden layers, the first of which is plain.
    width : int, or one for each hidden layer
    activation, gated, gate_bias, init
        As in `HighwayNetwork`.
    prior_scale : float
        The sd of the normal prior on the weights. Smaller values regularise more.
    batch_size : int
    max_evaluations : int, optional
        The most batches: by default 2,000, or enough to read ten times the data if that is more.
    early_stopping : bool
        With 50 rows or more, hold out a fifth to find how long to train, and run the last stage on all rows.
    progress : bool, optional
        As for `fastmc.sample`.
    rng : int or numpy.random.Generator, optional

    Attributes
    ----------
    network_ : HighwayNetwork
        It holds a standardised copy of the training data.
    theta_ : array
        The fitted parameters.
    n_iter_ : int
        The batches that led to them.
    problems_ : list of str
    n_features_in_, feature_names_in_
        As in scikit-learn.

    References
    ----------
    Srivastava, Greff and Schmidhuber (2015). Training very deep networks. NIPS 28.
    """


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`. It stands in for scikit-learn's error while that is not loaded."""


class _HighwayEstimator(Stored):
    exact, kind = False, "nn"
    _estimator_type: str  # scikit-learn before 1.6 reads this, and not the tags

    def __init__(
        self,
        depth: int = 10,
        width: int | Sequence[int] = 32,
        *,
        activation: str = "tanh",
        gated: bool = True,
        gate_bias: float | None = None,
        init: str = "glorot",
        prior_scale: float = 3.0,
        batch_size: int = 128,
        max_evaluations: int | None = None,
        early_stopping: bool = True,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> None:
        self.depth, self.width, self.activation, self.gated = depth, width, activation, gated
        self.gate_bias, self.init, self.prior_scale = gate_bias, init, prior_scale
        self.batch_size, self.max_evaluations = batch_size, max_evaluations
        self.early_stopping, self.progress, self.rng = early_stopping, progress, rng

    def _check_loaded(self) -> None:
        check_shapes(self, theta_=(self._fitted.dim,))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]!r}.{suggest(unknown[0], known)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        is_real = self._estimator_type == "regressor"
        own = {"regressor_tags": RegressorTags()} if is_real else {"classifier_tags": ClassifierTags()}
        targets = TargetTags(required=True, multi_output=is_real)
        return Tags(self._estimator_type, targets, input_tags=InputTags(sparse=True), **own)

    def _fit(self, X: ArrayLike, y: ArrayLike, family: str) -> Self:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        settings = ("depth", "width", "activation", "gated", "gate_bias", "init", "prior_scale")
        network = HighwayNetwork(X, y, family, **{name: getattr(self, name) for name in settings})
        batch_size = check_count("batch_size", self.batch_size, minimum=2)
        budget = max(_LEAST_EPOCHS * network.n_rows // batch_size, _LEAST_EVALUATIONS)
        if self.max_evaluations is not None:
            budget = check_count("max_evaluations", self.max_evaluations, minimum=3)
        check_flag("early_stopping", self.early_stopping)
        rng = check_rng(self.rng)
        self.theta_, self.n_iter_ = train(network, batch_size, budget, self.early_stopping, self.progress, rng)

        self.network_, self.n_features_in_ = network, network.layers.sizes[0]
        vars(self).pop("feature_names_in_", None)
        if network.columns:
            self.feature_names_in_ = np.array(network.columns, object)
        # A network that predicts well is seldom at a minimum, so a remaining slope is no problem here.
        self.problems_ = []
        if not (loss := network.loss(self.theta_)) < network.constant_loss() - _LEAST_GAIN:
            self.problems_.append(
                f"The network fits its training data no better than a constant does (loss {loss:.4g}). If X does "
                "predict y, raise max_evaluations or prior_scale, or use gated=True with the default gate_bias."
            )
        warn_of(self.problems_)
        return self

    @property
    def _fitted(self) -> HighwayNetwork:
        if "network_" not in vars(self):
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.network_

    def save(self, path: str | os.PathLike[str], *, data: bool = False) -> None:
        """Write the settings and the fitted network, replacing any file there. Read it with ``fastmc.load``.

        Parameters
        ----------
        path : str or path
        data : bool
            Whether the file holds the training rows too, which `gates` and `lesions` read by default.
        """
        kept = copy.copy(self)
        kept.network_ = self._fitted if data else self._fitted.without_rows()
        kept.rng = self.rng if isinstance(self.rng, int | np.integer) else None
        Stored.save(kept, path)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class, or the mean of y, for each row. A DataFrame's columns are matched by name.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        """
        return self._fitted.predict(self.theta_, X)

    def gates(self, X: ArrayLike | None = None) -> Gates:
        """The transform gates for the rows of X, by default the training rows.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns), optional
        """
        return self._fitted.gates(self.theta_, X)

    def lesions(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> dict[int, float]:
        """For each highway layer, the mean negative log likelihood with that layer alone shut.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns), optional
        y : array of shape (rows,) or (rows, outputs), optional
            Both or neither; by default the training rows.
        """
        return self._fitted.lesions(self.theta_, X, y)


@storable
class HighwayClassifier(_HighwayEstimator):
    __doc__ = "A highway network with a softmax output." + _SHARED_DOC
    _estimator_type = "classifier"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on labels of any kind, which become `classes_`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        y : array of shape (rows,)
        """
        self._fit(X, y, "categorical")
        self.classes_ = self.network_.classes
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """The probability of each of `classes_`, for each row.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        """
        return self._fitted.predict_proba(self.theta_, X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows classified correctly.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        """
        X, y, sample_weight = align_rows(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        return float(_average(predicted == read_labels(y, len(predicted)), sample_weight))


@storable
class HighwayRegressor(_HighwayEstimator):
    __doc__ = "A highway network with normal noise of unknown sd, for one output or several." + _SHARED_DOC
    _estimator_type = "regressor"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on real targets.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        y : array of shape (rows,) or (rows, outputs)
        """
        return self._fit(X, y, "gaussian")

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination, averaged over the outputs.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
        """
        X, y, sample_weight = align_rows(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        n = len(predicted)
        predicted, targets = predicted.reshape(n, -1), read_targets(y, n).reshape(n, -1)
        if targets.shape != predicted.shape:
            raise ValueError(f"y has {targets.shape[1]} columns, but the network predicts {predicted.shape[1]}.")
        error = _average((targets - predicted) ** 2, sample_weight)
        spread = _average((targets - _average(targets, sample_weight)) ** 2, sample_weight)
        return float(1 - np.divide(error, spread, out=(error > 0) * 1.0, where=spread > 0).mean())


def _average(values: np.ndarray, sample_weight: ArrayLike | None) -> FloatArray:
    weights = None if sample_weight is None else as_vector("sample_weight", sample_weight, len(values))
    if weights is not None and not (weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must have no negative entry, and at least one positive one.")
    return np.average(values, axis=0, weights=weights)
