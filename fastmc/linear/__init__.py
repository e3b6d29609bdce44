"""Models whose rows see the coefficients through a linear predictor: families, terms, priors and passes."""

__all__: list[str] = []
