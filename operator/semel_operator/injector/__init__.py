"""The admission webhook that adds gateways to pods."""
