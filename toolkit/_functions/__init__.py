"""From an annotation to its plain JSON Schema and its validator."""
