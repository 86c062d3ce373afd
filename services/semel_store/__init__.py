"""The service that keeps key records, message queues and catalogs in Redis."""
