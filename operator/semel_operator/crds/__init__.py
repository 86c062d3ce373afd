"""Generating the CRDs from the resource models."""
