"""From a `tool_use` block to its `tool_result`. Start at `pipeline.py`."""
