"""Lowering a portable graph to a program for one machine."""
