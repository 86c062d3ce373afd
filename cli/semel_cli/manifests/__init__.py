"""The user's resource files, and the config folder that is rendered from them."""
