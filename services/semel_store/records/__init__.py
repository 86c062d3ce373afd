"""Key records: claims, and the responses that complete them."""
