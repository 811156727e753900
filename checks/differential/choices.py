"""The choices from which a case is made. A case shrinks by making them fewer and lower."""


class Choices:
    """Replays `given`, and then draws from `random`, or else takes each first option, which is the simplest."""

    def __init__(self, random=None, given=()):
        self.random, self.given, self.made = random, iter(given), []

    def below(self, count):
        drawn = self.random.randrange(count) if self.random else 0
        self.made.append(next(self.given, drawn) % count)
        return self.made[-1]

    def one_of(self, *options):
        return options[self.below(len(options))]

    def one_in(self, count):
        return self.below(count) == count - 1

    def several(self, least, most, make):
        return [make() for _ in range(least + self.below(most - least + 1))]


def simpler(made):
    for size in (16, 4, 1):
        for start in range(len(made)):
            if any(made[start : start + size]):
                yield made[:start] + [0] * size + made[start + size :]
            yield made[:start] + made[start + size :]
