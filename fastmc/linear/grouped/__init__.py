"""GLMs with varying effects or smooths, and coordinates in which they are close to a standard normal."""
