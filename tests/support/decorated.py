"""Sample code that uses `@tool`, shared by several test files."""

from toolkit import tool

GUARDED = """
    import functools
    from toolkit import Registry, ToolError, tool
    registry = Registry()

    def require_admin(function):
        {wraps}
        def guard(*args, **kwargs):
            raise ToolError("admins only")
            return function(*args, **kwargs)
        return guard

    @require_admin
    @tool
    @registry.tool
    def wipe(table: str):
        return "wiped"
"""


class Bank:
    def __init__(self, name):
        self.name = name

    @tool
    def balance(self, iban: str):
        return f"{self.name} {iban}"

    @tool(read_only=True)
    @classmethod
    def kind(cls):
        return cls.__name__

    @staticmethod
    @tool
    def rate(currency: str):
        return currency

    def close(self):
        return "closed"

    @property
    def failing_property(self):
        raise AssertionError("a property ran")
