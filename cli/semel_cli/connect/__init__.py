"""Reaching a cluster's Semel from outside, through the user's kubectl."""
