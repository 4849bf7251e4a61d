"""Strings: formatting and parsing numbers, and regular expressions."""
