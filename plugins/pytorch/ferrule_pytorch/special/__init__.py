"""Special functions, built from elementary ops, so that they run on any target and can be saved.

They take and give float64 unless they say otherwise. Every branch of one is computed for every
element and `ops.where` picks among them, so a branch may overflow outside its own range.
"""
