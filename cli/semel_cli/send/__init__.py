"""The work of `semel send`."""
