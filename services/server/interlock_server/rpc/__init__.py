"""gRPC: admission, the agents' gateway, health and reflection."""
