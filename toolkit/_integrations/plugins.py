"""Declares when each plugin loads. The imports are lazy but static, so that freezers can find them."""

from toolkit._extensions import ERROR_NOTES, FRAMEWORKS, GREEN_THREADS, ORMS, PLUGINS, QUERY_RUNNERS
lazy from toolkit._integrations import (
    django_orm,
    django_requests,
    frames,
    gevent,
    objects,
    other_orms,
    sqlalchemy_orm,
    sqlalchemy_results,
    sqlalchemy_sessions,
    web,
)

_FRAME_PACKAGES = ["dask", "duckdb", "numpy", "pandas", "polars", "pyarrow", "pyspark"]
_OBJECT_PACKAGES = [
    "PIL", "distributed", "fastmcp", "git", "github", "google", "lxml", "matplotlib", "mcp", "mcp_types",
    "mlflow", "slack_sdk", "urllib3",
]  # fmt: skip
_WEB_PACKAGES = ["flask", "flask_sqlalchemy", "rest_framework", "starlette", "werkzeug"]

# A plugin fills the registries when it is imported.
PLUGINS |= dict.fromkeys(_FRAME_PACKAGES, lambda: frames)
PLUGINS |= dict.fromkeys(_OBJECT_PACKAGES, lambda: objects)
PLUGINS |= dict.fromkeys(_WEB_PACKAGES, lambda: web)
PLUGINS |= {
    "django": lambda: (django_orm, web),
    "peewee": lambda: other_orms,
    "sqlalchemy": lambda: sqlalchemy_results,
    "tortoise": lambda: other_orms,
}
ORMS |= {
    "django.db.models": lambda: django_orm,
    "sqlalchemy.orm": lambda: sqlalchemy_orm,
    "peewee": lambda: other_orms.Peewee(),
    "tortoise": lambda: other_orms.Tortoise(),
}
FRAMEWORKS["django"] = lambda: django_requests if django_requests.is_configured() else None
GREEN_THREADS["gevent"] = lambda: gevent if gevent.has_patched_threads() else None
QUERY_RUNNERS["sqlalchemy.ext.asyncio"] = lambda: sqlalchemy_sessions.run_in_greenlet
ERROR_NOTES["sqlalchemy.orm"] = lambda: sqlalchemy_sessions.describe_failed_flush
