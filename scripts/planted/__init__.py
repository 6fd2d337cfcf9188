"""Planted bugs of every kind that jaxlr.check judges."""
