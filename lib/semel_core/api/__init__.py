"""What the services' HTTP APIs share: problems, tokens, limits and the types of their answers."""
