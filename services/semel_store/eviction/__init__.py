"""Giving up stored bodies when a policy is short of room, and forgetting keys at an administrator's request."""
