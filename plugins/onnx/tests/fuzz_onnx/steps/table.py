from fuzz.data import Table

STEPS = Table()
step = STEPS.add
