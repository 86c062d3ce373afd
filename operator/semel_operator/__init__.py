"""The control plane: the operator, and the injector that adds gateways to pods."""
