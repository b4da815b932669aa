"""Measures of what a network did."""
