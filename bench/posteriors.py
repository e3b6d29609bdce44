"""Varied posteriors, each as a Program's function and as a Stan program, on simulated data.

The first nine have the shapes of posteriordb's models. A Stan program declares its parameters in the same order.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastmc import dist, graph

CASES = {}


class Case(NamedTuple):
    function: object
    data: dict
    stan: str

    def stan_code(self):
        """With a data block for the arrays, whose lengths are fixed. Indices are 0-based in the data."""
        lines = []
        for name, value in self.data.items():
            shape, is_whole = ", ".join(map(str, np.shape(value))), np.asarray(value).dtype.kind == "i"
            kind = f"array[{shape}] int" if is_whole else f"{'matrix' if np.ndim(value) > 1 else 'vector'}[{shape}]"
            lines.append(f"{kind} {name};")
        return f"data {{ {' '.join(lines)} }}\n{self.stan}"


def case(simulate, stan):
    def register(function):
        CASES[function.__name__] = Case(function, simulate(np.random.default_rng(len(CASES))), stan)
        return function

    return register


def from_one(name, n):
    """Stan's transformed data for an index."""
    return f"array[{n}] int {name}1; for (i in 1:{n}) {name}1[i] = {name}[i] + 1;"


@case(
    lambda rng: {"y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])},
    """parameters { real mu; real<lower=0> tau; vector[8] z; }
    model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(mu + tau * z, sigma); }""",
)
def eight_schools(m, y, sigma):
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    theta = m.keep("theta", mu + tau * m.param("z", dist.Normal(), shape=8))
    m.observe("y", dist.Normal(theta, sigma), y)


def _homes(rng):
    county, floor = np.sort(np.r_[:386, rng.integers(0, 386, 12_187)]), 1.0 * (rng.random(12_573) < 0.2)
    uranium = rng.normal(size=386)[county]
    y = 1 + 0.4 * rng.normal(size=386)[county] + 0.6 * uranium - 0.6 * floor + 0.9 * rng.normal(size=len(county))
    return {"county": county, "uranium": uranium, "basement": floor, "y": y}


@case(
    _homes,
    f"""transformed data {{ {from_one("county", 12573)} }}
    parameters {{ real mu; real<lower=0> tau; vector[386] z; vector[2] beta; real<lower=0> sigma; }}
    model {{ mu ~ normal(0, 10); tau ~ normal(0, 1); z ~ std_normal(); beta ~ normal(0, 10); sigma ~ normal(0, 1);
      vector[386] level = mu + tau * z;
      for (i in 1:12573) y[i] ~ normal(level[county1[i]] + beta[1] * uranium[i] + beta[2] * basement[i], sigma); }}""",
)
def radon(m, county, uranium, basement, y):
    mu, tau = m.param("mu", dist.Normal(0, 10)), m.param("tau", dist.HalfNormal(1))
    level = mu + tau * m.param("z", dist.Normal(), shape=386)
    beta, sigma = m.param("beta", dist.Normal(0, 10), shape=2), m.param("sigma", dist.HalfNormal(1))
    m.observe("y", dist.Normal(level[county] + beta[0] * uranium + beta[1] * basement, sigma), y)


@case(
    lambda rng: {
        "y": rng.binomial(1, expit(rng.lognormal(0, 0.4, (20, 1)) * (rng.normal(size=100) - rng.normal(size=(20, 1)))))
    },
    """parameters { vector[100] ability; real<lower=0> sd_a; vector<lower=0>[20] a; real mu_b; real<lower=0> sd_b;
      vector[20] b; }
    model { ability ~ std_normal(); sd_a ~ lognormal(-1, 0.3); a ~ lognormal(0, sd_a); mu_b ~ normal(0, 5);
      sd_b ~ cauchy(0, 2); b ~ normal(mu_b, sd_b);
      for (i in 1:20) y[i] ~ bernoulli_logit(a[i] * (ability - b[i])); }""",
)
def item_response(m, y):
    ability = m.param("ability", dist.Normal(), shape=100)
    a = m.param("a", dist.LogNormal(0, m.param("sd_a", dist.LogNormal(-1, 0.3))), shape=20)
    b = m.param("b", dist.Normal(m.param("mu_b", dist.Normal(0, 5)), m.param("sd_b", dist.HalfCauchy(2))), shape=20)
    m.observe("y", dist.Bernoulli(logits=a[:, None] * (ability - b[:, None])), y)


@case(
    lambda rng: {"y": rng.normal(np.where(rng.random(1000) < 0.6, -2.7, 2.9))},
    """parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
    model { mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);
      for (i in 1:1000)
        target += log_mix(theta, normal_lpdf(y[i] | mu[1], sigma[1]), normal_lpdf(y[i] | mu[2], sigma[2])); }""",
)
def mixture(m, y):
    mu, sigma = m.param("mu", dist.Normal(0, 2), shape=2, ordered=True), m.param("sigma", dist.HalfNormal(2), shape=2)
    theta = m.param("theta", dist.Beta(5, 5))
    m.observe("y", dist.Mixture([theta, 1 - theta], dist.Normal(mu, sigma)), y)


@case(
    lambda rng: {"x": np.arange(-10.0, 11, 2), "k": np.array([40, 37, 29, 12, 4, 3, 9, 19, 77, 82, 33])},
    """parameters { real<lower=0> rho; real<lower=0> alpha; vector[11] z; }
    model { rho ~ gamma(25, 4); alpha ~ normal(0, 2); z ~ std_normal();
      matrix[11, 11] K = add_diag(gp_exp_quad_cov(to_array_1d(x), alpha, rho), 1e-10);
      k ~ poisson_log(cholesky_decompose(K) * z); }""",
)
def gaussian_process(m, x, k):
    rho, alpha = m.param("rho", dist.Gamma(25, 4)), m.param("alpha", dist.HalfNormal(2))
    cov = alpha**2 * np.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2) + 1e-10 * np.eye(len(x))
    f = m.keep("f", np.linalg.cholesky(cov) @ m.param("z", dist.Normal(), shape=len(x)))
    m.observe("k", dist.Poisson(np.exp(f)), k)


@case(
    lambda rng: {"y": graph.recurrence(0.7, 0.15 * rng.normal(size=200))},
    """parameters { real alpha; vector[5] beta; real<lower=0> sigma; }
    model { alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ cauchy(0, 2.5);
      for (t in 6:200) { real mu = alpha; for (j in 1:5) mu += beta[j] * y[t - j]; y[t] ~ normal(mu, sigma); } }""",
)
def autoregression(m, y):
    alpha, beta = m.param("alpha", dist.Normal(0, 10)), m.param("beta", dist.Normal(0, 10), shape=5)
    means = [alpha + sum(beta[j] * y[t - 1 - j] for j in range(5)) for t in range(5, len(y))]
    m.observe("y", dist.Normal(np.stack(means), m.param("sigma", dist.HalfCauchy(2.5))), y[5:])


def _returns(rng):
    y, variance = np.empty(200), 0.25
    for t in range(200):
        y[t] = rng.normal(5, variance**0.5)
        variance = 1.4 + 0.55 * (y[t] - 5) ** 2 + 0.3 * variance
    return {"y": y}


@case(
    _returns,
    """parameters { real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1;
      real<lower=0, upper=1 - alpha1> beta1; }
    model { vector[200] s; s[1] = 0.5;
      for (t in 2:200) s[t] = sqrt(alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * square(s[t - 1]));
      y ~ normal(mu, s); }""",
)
def garch(m, y):
    mu, alpha0 = m.param("mu", dist.Flat()), m.param("alpha0", dist.Flat(0))
    alpha1 = m.param("alpha1", dist.Flat(0, 1))
    beta1 = m.param("beta1", dist.Flat(0, 1 - alpha1))
    variances = graph.recurrence(beta1, np.append(0.25, alpha0 + alpha1 * (y[:-1] - mu) ** 2))
    m.observe("y", dist.Normal(mu, np.sqrt(variances)), y)


@case(
    lambda rng: {"y": rng.normal(np.where(np.cumsum(rng.random(100) < 0.15) % 2, 9, 3))},
    """parameters { array[2] simplex[2] theta; positive_ordered[2] mu; }
    model { mu ~ normal([3, 10], 1); vector[2] forward; vector[2] next;
      for (k in 1:2) forward[k] = normal_lpdf(y[1] | mu[k], 1);
      for (t in 2:100) {
        for (k in 1:2) next[k] = normal_lpdf(y[t] | mu[k], 1)
          + log_sum_exp(forward[1] + log(theta[1, k]), forward[2] + log(theta[2, k]));
        forward = next; }
      target += log_sum_exp(forward); }""",
)
def hidden_markov(m, y):
    theta = m.param("theta", dist.Dirichlet(np.ones(2)), shape=(2, 2))
    mu = m.param("mu", dist.Truncated(dist.Normal([3, 10], 1), low=0), ordered=True)
    m.add(graph.hmm_log_likelihood([0.5, 0.5], theta, dist.Normal(mu, 1).logpdf(y[:, None])))


def _regression(n, p, respond):
    def simulate(rng):
        X = rng.normal(size=(n, p))
        return {"X": X, "y": respond(rng, X @ rng.normal(0, p**-0.5, p))}

    return simulate


@case(
    _regression(100_000, 10, lambda rng, eta: eta + rng.standard_t(4, len(eta))),
    """parameters { vector[10] beta; real<lower=0> sigma; real<lower=0> nu; }
    model { beta ~ normal(0, 5); sigma ~ exponential(1); nu ~ gamma(2, 0.1); y ~ student_t(nu, X * beta, sigma); }""",
)
def student_t(m, X, y):
    beta, sigma = m.param("beta", dist.Normal(0, 5), shape=10), m.param("sigma", dist.Exponential(1))
    m.observe("y", dist.StudentT(m.param("nu", dist.Gamma(2, 0.1)), X @ beta, sigma), y)


NINE = list(CASES)


@case(
    _regression(2000, 5, lambda rng, eta: rng.poisson(rng.gamma(3, np.exp(1 + eta) / 3))),
    """parameters { real a; vector[5] beta; real<lower=0> phi; }
    model { a ~ normal(0, 3); beta ~ double_exponential(0, 1); phi ~ inv_gamma(2, 3);
      y ~ neg_binomial_2_log_glm(X, a, beta, phi); }""",
)
def negative_binomial(m, X, y):
    eta = m.param("a", dist.Normal(0, 3)) + X @ m.param("beta", dist.Laplace(), shape=5)
    m.observe("y", dist.NegativeBinomial(np.exp(eta), m.param("phi", dist.InverseGamma(2, 3))), y)


@case(
    _regression(800, 4, lambda rng, eta: np.digitize(rng.logistic(eta), [-1, 0, 1.5])),
    f"""transformed data {{ {from_one("y", 800)} }} parameters {{ vector[4] beta; ordered[3] cuts; }}
    model {{ beta ~ logistic(0, 1); cuts ~ normal(0, 3); y1 ~ ordered_logistic(X * beta, cuts); }}""",
)
def ordinal(m, X, y):
    beta, cuts = m.param("beta", dist.Logistic(), shape=4), m.param("cuts", dist.Normal(0, 3), shape=3, ordered=True)
    m.observe("y", dist.OrderedLogistic(X @ beta, cuts), y)


@case(
    _regression(1000, 6, lambda rng, eta: np.argmax(np.outer(eta, [0, 1, -1, 0.5]) + rng.gumbel(size=(1000, 4)), 1)),
    f"""transformed data {{ {from_one("y", 1000)} }} parameters {{ matrix[6, 4] B; }}
    model {{ to_vector(B) ~ std_normal(); y1 ~ categorical_logit_glm(X, rep_vector(0, 4), B); }}""",
)
def softmax(m, X, y):
    m.observe("y", dist.Categorical(logits=X @ m.param("B", dist.Normal(), shape=(6, 4))), y)


def _growth(rng):
    who, day = np.repeat(np.arange(40), 10), np.tile(np.arange(10.0), 40)
    effects = rng.multivariate_normal([2, 1], [[1, 0.2], [0.2, 0.25]], 40)
    return {"who": who, "day": day, "y": rng.normal(effects[who, 0] + effects[who, 1] * day)}


@case(
    _growth,
    f"""transformed data {{ {from_one("who", 400)} }}
    parameters {{ vector[2] mu; vector<lower=0>[2] tau; cholesky_factor_corr[2] L; array[40] vector[2] b;
      real<lower=0> sigma; }}
    model {{ mu ~ normal(0, 5); tau ~ exponential(1); L ~ lkj_corr_cholesky(2); sigma ~ exponential(1);
      b ~ multi_normal_cholesky(mu, diag_pre_multiply(tau, L));
      y ~ normal(to_vector(b[who1, 1]) + to_vector(b[who1, 2]) .* day, sigma); }}""",
)
def varying_slopes(m, who, day, y):
    mu, tau = m.param("mu", dist.Normal(0, 5), shape=2), m.param("tau", dist.Exponential(1), shape=2)
    factor = tau[:, None] * m.param("L", dist.LKJCholesky(2, 2))
    b = m.param("b", dist.MultivariateNormal(mu, chol=factor), shape=(40, 2))
    m.observe("y", dist.Normal(b[who, 0] + b[who, 1] * day, m.param("sigma", dist.Exponential(1))), y)


@case(
    lambda rng: {"y": np.exp(graph.recurrence(0.9, 0.4 * rng.normal(size=300)) / 2) * rng.normal(size=300)},
    """parameters { real mu; real<lower=0, upper=1> phi; real<lower=0> sigma; vector[300] z; }
    model { mu ~ normal(0, 2); phi ~ beta(20, 2); sigma ~ normal(0, 0.5); z ~ std_normal();
      vector[300] h = sigma * z; for (t in 2:300) h[t] += phi * h[t - 1]; y ~ normal(0, exp((mu + h) / 2)); }""",
)
def volatility(m, y):
    mu, phi = m.param("mu", dist.Normal(0, 2)), m.param("phi", dist.Beta(20, 2))
    shocks = m.param("sigma", dist.HalfNormal(0.5)) * m.param("z", dist.Normal(), shape=len(y))
    m.observe("y", dist.Normal(0, np.exp((mu + graph.recurrence(phi, shocks)) / 2)), y)


FURTHER = list(CASES)[len(NINE) :]


@case(
    _regression(300, 3, lambda rng, eta: np.minimum(np.exp(eta) * rng.weibull(1.5, len(eta)), 2)),
    """parameters { vector[3] beta; real<lower=0> k; }
    model { beta ~ cauchy(0, 2); k ~ weibull(2, 2); vector[300] s = exp(X * beta);
      for (i in 1:300) target += y[i] < 2 ? weibull_lpdf(y[i] | k, s[i]) : weibull_lccdf(2 | k, s[i]); }""",
)
def survival(m, X, y):
    scale = np.exp(X @ m.param("beta", dist.Cauchy(0, 2), shape=3))
    m.observe("y", dist.Censored(dist.Weibull(scale, m.param("k", dist.Weibull(2, 2))), high=2), y)


@case(
    _regression(200, 3, lambda rng, eta: rng.beta(9 * expit(eta), 9 * expit(-eta))),
    """parameters { vector[3] beta; real<lower=0> phi; }
    model { beta ~ student_t(3, 0, 2); phi ~ lognormal(2, 1); y ~ beta_proportion(inv_logit(X * beta), phi); }""",
)
def proportions(m, X, y):
    mean, phi = expit(X @ m.param("beta", dist.StudentT(3, 0, 2), shape=3)), m.param("phi", dist.LogNormal(2, 1))
    m.observe("y", dist.Beta(mean * phi, (1 - mean) * phi), y)


@case(
    lambda rng: {"y": rng.poisson(3, 300) * rng.binomial(1, 0.7, 300)},
    """parameters { real<lower=0, upper=1> p; real<lower=0> rate; }
    model { rate ~ gamma(2, 0.5);
      for (i in 1:300) target += y[i] ? log1m(p) + poisson_lpmf(y[i] | rate) : log_mix(p, 0, -rate); }""",
)
def zero_inflated(m, y):
    p, rate = m.param("p", dist.Uniform(0, 1)), m.param("rate", dist.Gamma(2, 0.5))
    m.observe("y", dist.Mixture([p, 1 - p], [dist.Poisson(0), dist.Poisson(rate)]), y)


@case(
    lambda rng: {"y": rng.vonmises(1, 3, 80)},
    """parameters { real<lower=-pi(), upper=pi()> mu; real<lower=0> kappa; }
    model { mu ~ von_mises(0, 1); kappa ~ exponential(0.2); y ~ von_mises(mu, kappa); }""",
)
def directions(m, y):
    m.observe("y", dist.VonMises(m.param("mu", dist.VonMises(0, 1)), m.param("kappa", dist.Exponential(0.2))), y)


@case(
    lambda rng: {"n": (n := rng.integers(20, 80, 30)), "y": rng.binomial(n, rng.beta(4, 9, 30))},
    """parameters { real<lower=0, upper=1> mean_p; real<lower=0> size_p; vector<lower=0, upper=1>[30] p; }
    model { mean_p ~ beta(2, 2); size_p ~ gamma(4, 0.3); p ~ beta_proportion(mean_p, size_p); y ~ binomial(n, p); }""",
)
def batting(m, n, y):
    mean, size = m.param("mean_p", dist.Beta(2, 2)), m.param("size_p", dist.Gamma(4, 0.3))
    m.observe("y", dist.Binomial(n, m.param("p", dist.Beta(mean * size, (1 - mean) * size), shape=len(y))), y)


@case(
    lambda rng: {"Y": rng.normal(size=(60, 4)) @ rng.normal(size=(4, 4))},
    """parameters { vector<lower=0>[4] s; cholesky_factor_corr[4] L; }
    model { s ~ lognormal(0, 1); L ~ lkj_corr_cholesky(1.5);
      for (i in 1:60) Y[i] ~ multi_normal_cholesky(rep_vector(0, 4), diag_pre_multiply(s, L)); }""",
)
def covariance(m, Y):
    factor = m.param("s", dist.LogNormal(), shape=4)[:, None] * m.param("L", dist.LKJCholesky(4, 1.5))
    m.observe("Y", dist.MultivariateNormal(0, factor @ factor.T), Y)


@case(
    lambda rng: {"t": (t := np.linspace(0.2, 12, 40)), "y": rng.gamma(30, (np.exp(-0.3 * t) - np.exp(-2 * t)) / 6)},
    """parameters { positive_ordered[2] k; real<lower=0> dose; real<lower=0> a; }
    model { k ~ lognormal(0, 1); dose ~ lognormal(1, 1); a ~ gamma(3, 0.1);
      y ~ gamma(a, a ./ (dose * (exp(-k[1] * t) - exp(-k[2] * t)))); }""",
)
def drug_levels(m, t, y):
    slow, fast = m.param("k", dist.LogNormal(), shape=2, ordered=True)
    level, a = (
        m.param("dose", dist.LogNormal(1, 1)) * (np.exp(-slow * t) - np.exp(-fast * t)),
        m.param("a", dist.Gamma(3, 0.1)),
    )
    m.observe("y", dist.Gamma(a, a / level), y)


@case(
    lambda rng: {"y": (y := rng.normal(1, 2, 400))[(y > 0) & (y < 5)][:150]},
    """parameters { real mu; real<lower=0> sigma; }
    model { mu ~ normal(1, 1); sigma ~ lognormal(0.5, 0.3); y ~ normal(mu, sigma) T[0, 5]; }""",
)
def truncated(m, y):
    whole = dist.Normal(m.param("mu", dist.Normal(1, 1)), m.param("sigma", dist.LogNormal(0.5, 0.3)))
    m.observe("y", dist.Truncated(whole, 0, 5), y)
