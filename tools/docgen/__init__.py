"""`make docs`: the CRDs and the reference pages."""
