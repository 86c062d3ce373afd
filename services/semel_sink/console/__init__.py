"""The console: pages for whoever is on call, on the sink service's port."""
