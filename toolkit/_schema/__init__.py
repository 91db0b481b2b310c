"""Compiles JSON Schema to a strict schema, and decodes the input for it."""
