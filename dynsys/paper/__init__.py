"""Fong and Yang, arXiv 2608.20638: closed forms and claims. Adam's own mathematics is all here."""
