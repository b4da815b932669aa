"""Connectivity that a network holds as a seeded rule, and draws where and when it is needed."""
