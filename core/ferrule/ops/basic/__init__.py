"""What every other op is written in: constants, casts, elementwise ops and data movement."""
