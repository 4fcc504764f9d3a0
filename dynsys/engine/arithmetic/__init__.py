"""Kinds of number, each of which implements the one table of operations; and exact algebra."""
