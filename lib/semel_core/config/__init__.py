"""Reads rendered config and follows its changes. Whatever happens to the files, the last good config stays."""

from semel_core.config.loaded import PolicyConfig, SinkConfig
from semel_core.config.policy import PolicyFolder
from semel_core.config.sinks import SinkFolder

__all__ = ["PolicyConfig", "PolicyFolder", "SinkConfig", "SinkFolder"]
