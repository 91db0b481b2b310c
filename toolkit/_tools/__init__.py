"""From a callable or a JSON Schema to a compiled tool, and sets of tools that fit into one request."""
