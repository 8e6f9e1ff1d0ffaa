"""Roles, encoding and input checks, shared by all estimators."""
