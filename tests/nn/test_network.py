import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastmc as mc
from bench.baseline import highway
from fastmc.nn import HighwayNetwork
from tests.support.training import digits, momentum_sgd

RNG = np.random.default_rng(0)
X, LABELS, TARGETS = RNG.standard_normal((75, 3)), RNG.integers(4, size=75), RNG.normal(5, 3, (75, 2))
WIDTHS = [5, 5, 5, 9, 9]


def build(family="categorical", **options):
    """A network with plain and highway layers, and a point at which its gates are neither open nor shut."""
    y = LABELS if family == "categorical" else TARGETS
    network = HighwayNetwork(X, y, family, **{"depth": 5, "width": WIDTHS, "standardize": False} | options)
    return network, network.initial_point(1) + np.random.default_rng(2).normal(0, 0.3, network.dim)


def flatten(layers):
    return np.concatenate([np.append(W.T, b) for W, b in layers])


@pytest.mark.vector
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("width", [1, 2, 7, 13, 20, 33, WIDTHS])
def test_the_passes_agree_with_numpy(activation, width):
    network, theta = build(activation=activation, width=width)
    layers, rng = highway.from_parts(network.split(theta)), np.random.default_rng(3)
    for m in [1, 3, 12, 32, 33, 100]:
        rows, scales = rng.integers(75, size=m), rng.uniform(0, 2, m)
        logits, saved = highway.forward(layers, network.layers.gated, X[rows], activation)
        losses, slopes = highway.cross_entropy(logits, LABELS[rows])
        sums = highway.backward(layers, saved, -scales[:, None] * slopes, activation, squares=True)
        computed = network.rows.evaluate_batch(theta, rows, scales)
        for ours, expected in zip(computed, [-scales * losses, *map(flatten, sums)], strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-12 * (1 + np.abs(expected).max()))


@pytest.mark.vector
@pytest.mark.parametrize(
    "options",
    [{}, {"depth": 0, "width": 1}, {"family": "gaussian", "standardize": True}, {"family": "gaussian", "sigma": 2}],
)
def test_gradients_match_differences_and_variances_match_single_rows(options):
    network, theta = build(**options)
    differences = [
        (network.log_density(theta + h)[0] - network.log_density(theta - h)[0]) / 2e-6
        for h in 1e-6 * np.eye(network.dim)
    ]
    np.testing.assert_allclose(network.log_density(theta)[1], differences, atol=1e-6)
    rows = np.arange(5, 50)
    values, gradients = network.rows.evaluate_each(theta, rows)
    expected = mc.optimize.batch_moments(-values, -gradients)
    for ours, theirs in zip(network.batch_loss(theta, rows, variances=True), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
    np.testing.assert_allclose(network.row_losses(theta)[rows], -values)


def test_the_density_has_every_constant_in_the_users_units():
    network, theta = build("gaussian", standardize=True, prior_scale=0.7, gate_bias=-2)
    likelihood = stats.norm.logpdf(TARGETS, network.predict(theta, X), np.exp(theta[-2:])).sum()
    prior = stats.norm.logpdf(theta[-2:], np.log(TARGETS.std(axis=0))).sum()
    for layer in network.split(theta):
        prior += sum(stats.norm.logpdf(p, mean, 0.7).sum() for p, mean in zip(layer, [0, 0, 0, -2], strict=True))
    assert network.log_density(theta)[0] == pytest.approx(likelihood + prior)
    assert network.loss(theta, X, TARGETS) == pytest.approx(-likelihood / 75)


@pytest.mark.vector
def test_extreme_logits_do_not_overflow_and_nan_is_not_hidden():
    network, theta = build()
    theta *= 1e3
    with np.errstate(over="ignore"):
        logits = highway.forward(highway.from_parts(network.split(theta)), network.layers.gated, X)[0]
    values, gradient, _ = network.rows.evaluate_batch(theta, range(75))
    np.testing.assert_allclose(values, special.log_softmax(logits, axis=1)[range(75), LABELS], rtol=1e-7, atol=1e-9)
    assert np.isfinite(gradient).all()
    for place in (0, -1):
        broken = theta.copy()
        broken[place] = np.nan
        assert np.isnan(network.rows.evaluate_batch(broken, [0, 1, 2])[0]).all()


def test_shut_gates_skip_their_layers_and_open_ones_are_plain():
    network, theta = build()
    plain = [(layer.weights.T, layer.bias) for layer in network.split(theta)]
    for bias, layers in [(50, plain), (-50, [plain[0], plain[3], plain[5]])]:
        for layer in network.split(theta):
            layer.gate_bias[:] = bias
        logits = highway.forward(layers, [False] * 5, X)[0]
        np.testing.assert_allclose(network.predict_proba(theta), special.softmax(logits, axis=1), atol=1e-12)


def test_a_lesion_deletes_the_layer():
    network, theta = build()
    before, losses = theta.copy(), network.lesions(theta)
    assert list(losses) == [1, 2, 4]
    for index, loss in losses.items():
        layers, gated = highway.from_parts(network.split(theta)), list(network.layers.gated)
        del layers[index], gated[index]
        assert loss == pytest.approx(highway.cross_entropy(highway.forward(layers, gated, X)[0], LABELS)[0].mean())
    np.testing.assert_array_equal(theta, before)
    with pytest.raises(ValueError, match="Layer 3 is not a highway layer"):
        network.lesion(theta, 3)


@pytest.mark.usefixtures("close_figures")
def test_gates_are_those_of_the_forward_pass():
    network, theta = build()
    gates = network.gates(theta, X[:40])
    saved = highway.forward(highway.from_parts(network.split(theta)), network.layers.gated, X[:40])[1]
    assert gates.layers.tolist() == [1, 2, 4]
    for k, index in enumerate(gates.layers):
        expected, width = saved[index][2], WIDTHS[index]
        np.testing.assert_allclose(gates.values[:, k, :width], expected)
        np.testing.assert_allclose([gates.mean[k, :width], gates.sd[k, :width]], [expected.mean(0), expected.std(0)])
        np.testing.assert_array_equal(gates.bias[k, :width], network.split(theta)[index].gate_bias)
    assert np.isnan(gates.mean[0, 5:]).all()
    np.testing.assert_array_equal(gates.plot(row=3).axes[3].images[0].get_array()[2], gates.values[3, 2])
    plain, theta = build(gated=False)
    with pytest.raises(ValueError, match="no highway layers"):
        plain.gates(theta)


def test_the_start_follows_the_depth_and_the_init():
    network = HighwayNetwork(X, LABELS, depth=50, width=4)
    np.testing.assert_allclose(network.split(network.initial_point(0))[7].gate_bias, [-np.log(50)] * 4)
    control = HighwayNetwork(X, LABELS, depth=3, width=4, gated=False, init="identity")
    np.testing.assert_allclose(control.split(control.initial_point(0))[1].weights, np.eye(4), atol=0.01)


@pytest.mark.slow
def test_at_depth_50_a_highway_network_trains_and_a_plain_one_does_not():
    """The limits are several times the spread over seeds away from both losses. False alarms: under 1 in 100."""
    pixels, labels = digits()

    def final_loss(rate, **options):
        network = HighwayNetwork(pixels - pixels.mean(axis=0), labels, depth=50, standardize=False, **options)
        return momentum_sgd(network, rate, seed=0)

    assert final_loss(0.3, width=20) < 0.1
    assert min(final_loss(rate, width=28, gated=False) for rate in (0.001, 0.003, 0.01, 0.03)) > 0.5
    assert final_loss(0.003, width=28, gated=False, init="identity", activation="relu") < 0.1


def test_untidy_arrays_give_the_same_network():
    whole = np.round(100 * X)
    reference = HighwayNetwork(whole, LABELS, depth=2, width=3)
    theta, table = reference.initial_point(0), pd.DataFrame(whole, columns=list("abc")).astype({"a": int})
    for inputs in (np.asfortranarray(whole), whole.astype("float32"), whole[::-1].copy()[::-1], whole.tolist(), table):
        network = HighwayNetwork(inputs, LABELS[:, None].astype(float), depth=2, width=3)
        assert network.log_density(theta)[0] == reference.log_density(theta)[0]
    copied = pickle.loads(pickle.dumps(network))
    np.testing.assert_array_equal(copied.predict_proba(theta, table[list("cab")]), reference.predict_proba(theta))
    with pytest.raises(ValueError, match="lacks the label 'b'"):
        network.predict(theta, table[list("ac")])
    for units in ([86400, 1e-200, 1e200], 1):
        rescaled = HighwayNetwork(whole * units + [1.7e9, 0, 0], LABELS, depth=2, width=3)
        assert rescaled.log_density(theta)[0] == pytest.approx(reference.log_density(theta)[0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"X": np.where(X[4, 1] == X, np.nan, X)}, ValueError, "X is nan at row 4, column 1"),
        ({"X": X[:, 0]}, ValueError, "rows, columns"),
        ({"X": X[:0]}, ValueError, "no rows"),
        ({"X": [["a", 1]] * 75}, ValueError, "not a number"),
        ({"y": LABELS[1:]}, ValueError, "75 rows"),
        ({"y": TARGETS[:, 0]}, ValueError, "continuous"),
        ({"y": ["a"] * 74 + [np.nan]}, ValueError, "nan at row 74"),
        ({"y": [1] * 74 + [None]}, ValueError, "None at row 74"),
        ({"y": np.ones(75)}, ValueError, "one class"),
        ({"sigma": 1}, ValueError, "gaussian family"),
        ({"family": "gaussian", "sigma": 0}, ValueError, "positive"),
        ({"width": [3, 3]}, ValueError, "2 entries, but depth is 10"),
        ({"width": 0}, ValueError, "width"),
        ({"depth": 5000, "width": 50_000}, ValueError, "GB"),
        ({"activation": "tan"}, ValueError, "Did you mean 'tanh'"),
        ({"gate_bias": np.inf}, ValueError, "finite"),
        ({"gated": "no"}, TypeError, "True or False"),
        ({"prior_scale": np.inf}, ValueError, "prior_scale"),
        ({"prior_scale": 1e-200}, ValueError, "prior_scale"),
    ],
)
def test_bad_input_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        HighwayNetwork(**{"X": X, "y": LABELS} | options)


def test_bad_rows_points_and_labels_are_refused():
    network, theta = build()
    for call, message in [
        (lambda: network.batch_loss(theta, [75]), "from 0 to 74"),
        (lambda: network.batch_loss(theta, [0.5]), "whole numbers"),
        (lambda: network.predict(theta[1:]), "theta has shape"),
        (lambda: network.predict(theta, X[:, :2]), "2 features"),
        (lambda: network.loss(theta, X), "both X and y"),
        (lambda: network.loss(theta, X, LABELS + 1), "a class that"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
