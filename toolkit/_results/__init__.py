"""From a tool's return value to the content of its `tool_result`.

    serialize to plain data -> redact -> truncate -> JSON

`encoder.py` runs those steps. `serializer.py` reads the value once, up to the size limit, through its return
model or the tool's `encoders=` (`selection.py`), or else its class's adapter (`adapters.py`, `models.py`).
"""
