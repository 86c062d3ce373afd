"""The JSON answers of the store and the sink service. The services write them, and every other part reads them.

A reader may be older or newer than the service. So a new field needs a default, and unknown fields are ignored.
The class names and the fields' descriptions are published in the OpenAPI descriptions.
"""
