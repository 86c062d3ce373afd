"""Turning resources into config and tokens, and reporting their status."""
