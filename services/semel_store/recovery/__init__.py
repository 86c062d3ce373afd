"""Looking into key records, and freeing or resolving them."""
