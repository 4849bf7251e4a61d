STEPS = {}
"""Each step, with how often it is drawn."""


def step(weight):
    def add(function):
        STEPS[function] = weight
        return function

    return add
