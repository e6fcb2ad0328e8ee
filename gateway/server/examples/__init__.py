"""The examples in the OpenAPI document, which run as they stand on the gateway that serves it."""
