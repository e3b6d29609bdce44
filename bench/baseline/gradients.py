"""Log densities and gradients of the small models of bench/posteriors.py, derived by hand, as a user would."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit


def eight_schools(y, sigma):
    def logp(x):
        mu, tau, z = x[0], np.exp(x[1]), x[2:]
        pull = (y - mu - tau * z) / sigma**2
        value = x[1] - np.log1p(tau**2 / 25) - mu**2 / 50 - 0.5 * (z @ z + pull**2 @ sigma**2)
        tau_slope = 1 + tau * (pull @ z - 2 * tau / (25 + tau**2))
        return value, np.concatenate([[pull.sum() - mu / 25, tau_slope], tau * pull - z])

    return logp


def autoregression(y):
    X, y = np.column_stack([np.ones(len(y) - 5), *(y[5 - k : -k] for k in range(1, 6))]), y[5:]

    def logp(x):
        beta, sigma = x[:-1], np.exp(x[-1])
        z = (y - X @ beta) / sigma
        squares = z @ z
        value = (1 - len(y)) * x[-1] - np.log1p(sigma**2 / 6.25) - 0.5 * (squares + beta @ beta / 100)
        return value, np.append(z @ X / sigma - beta / 100, 1 - len(y) + squares - 2 * sigma**2 / (6.25 + sigma**2))

    return logp


def garch(y):
    def logp(x):
        error, alpha0, alpha1, share = y - x[0], np.exp(x[1]), expit(x[2]), expit(x[3])
        beta1, squares = (1 - alpha1) * share, error**2
        variance = lfilter([1], [1, -beta1], np.append(0.25, alpha0 + alpha1 * squares[:-1]))
        value = x[1] + np.log(alpha1 * (1 - alpha1) ** 2 * share * (1 - share))
        pull = lfilter([1], [1, -beta1], (0.5 * (squares / variance - 1) / variance)[::-1])[-2::-1]
        beta_slope = pull @ variance[:-1]
        gradient = [
            (error / variance).sum() - 2 * alpha1 * pull @ error[:-1],
            1 + alpha0 * pull.sum(),
            1 - 3 * alpha1 + alpha1 * (1 - alpha1) * (pull @ squares[:-1] - share * beta_slope),
            1 - 2 * share + beta1 * (1 - share) * beta_slope,
        ]
        return value - 0.5 * (np.log(variance) + squares / variance).sum(), np.array(gradient)

    return logp
