"""The log posterior of logistic regression and its gradient."""

import numpy as np


def logistic_posterior(X, y, prior_sd):
    """Returns beta -> (log density up to a constant, gradient), for independent N(0, prior_sd) priors."""
    X = np.asfortranarray(X)  # the quicker layout for both products
    pull = X.T @ (y - 0.5)  # the part that is linear in beta needs no pass over the rows

    def logp(beta):
        eta = X @ beta
        work = np.abs(eta)
        value = pull @ beta - 0.5 * work.sum() - 0.5 * (beta @ beta) / prior_sd**2
        np.exp(np.negative(work, out=work), out=work)
        work += 1
        value -= np.log(work).sum()
        np.reciprocal(work, out=work)
        work -= 0.5
        return value, pull - np.copysign(work, eta, out=work) @ X - beta / prior_sd**2

    return logp
