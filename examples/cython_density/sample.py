"""Sample the density in banana.pyx, once setup.py has built it."""

from banana import BananaDensity

import fastmc as mc
from fastmc.models.target import UserModel


class Banana(UserModel):
    def __init__(self, bend):
        super().__init__(dim=2, bounds=None, names=["x", "y"])
        self.bend = bend

    def user_density(self):
        return BananaDensity(self.bend)


if __name__ == "__main__":
    method = mc.mcmc.NUTS(target_accept=0.99)  # the tails curve sharply, and need short steps
    posterior = mc.sample(Banana(bend=0.5), method, draws=4000, rng=0)
    print(posterior.summary())
    posterior.save("banana.npz")
