"""GLMs with varying intercepts, and coordinates in which they are close to a standard normal."""
