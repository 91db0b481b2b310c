import os

from psycopg.conninfo import conninfo_to_dict

_database = conninfo_to_dict(os.environ["SITE_DATABASE"])

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": _database["host"],
        "PORT": _database["port"],
        "NAME": _database["dbname"],
        "USER": _database["user"],
        "PASSWORD": _database["password"],
        "ATOMIC_REQUESTS": True,
        "OPTIONS": {"application_name": os.environ["SITE_NAME"], "pool": os.environ["SITE_POOL"] == "True"},
    }
}
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["apps.django_site"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"]},
}
MIDDLEWARE = ["django.middleware.locale.LocaleMiddleware", "apps.django_site.tenants.TenantMiddleware"]
ROOT_URLCONF = "apps.django_site.views"
SECRET_KEY = "only for tests"
TIME_ZONE = "UTC"
