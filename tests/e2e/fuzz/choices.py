"""The random decisions that make a case. Each has a name and 0 is its simplest value, so shrinking lowers numbers."""

import random


class Choices:
    def __init__(self, seed, fixed=None, made=None, scope=""):
        self.seed, self.fixed, self.scope = seed, fixed or {}, scope
        self.made = {} if made is None else made

    def __truediv__(self, name):
        """The decisions about one part of the case, which do not move when another part changes."""
        return Choices(self.seed, self.fixed, self.made, f"{self.scope}{name}/")

    def reseeded(self, seed):
        return Choices(seed, self.fixed, self.made, self.scope)

    def _decide(self, name, draw, most):
        key = self.scope + name
        self.made[key] = min(self.fixed[key], most) if key in self.fixed else draw(random.Random(f"{self.seed}/{key}"))
        return self.made[key]

    def number(self, name, least, most):
        return least + self._decide(name, lambda rng: rng.randint(0, most - least), most - least)

    def chance(self, name, probability):
        return bool(self._decide(name, lambda rng: int(rng.random() < probability), 1))

    def pick(self, name, options):
        """One of a list, or one of a dictionary's keys by its weight."""
        weights = list(options.values()) if isinstance(options, dict) else None
        positions = range(len(options))
        return list(options)[self._decide(name, lambda rng: rng.choices(positions, weights)[0], positions[-1])]

    def shuffled(self, name, items, probability):
        items = list(items)
        if len(items) < 2 or not self.chance(name, probability):
            return items
        return [items.pop(self.number(f"{name}{at}", 0, len(items) - 1)) for at in range(len(items))]
