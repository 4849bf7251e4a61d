"""Special functions, built from elementary ops, so that they run on any target and can be saved.

They take any float type and compute in float64. Every branch of one is computed for every
element and `where` picks among them, so a branch may overflow outside its own range.
"""
