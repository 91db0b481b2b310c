"""A Django shop. Importing it sets Django up, on a database of its own."""

import atexit
import shutil
import tempfile

import django
from django.conf import settings

_directory = tempfile.mkdtemp()
atexit.register(shutil.rmtree, _directory)
settings.configure(
    ALLOWED_HOSTS=["*"],
    DATABASES={
        name: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{_directory}/{name}.db"}
        for name in ("default", "other")
    },
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "apps.django_shop"],
    MIDDLEWARE=["django.middleware.locale.LocaleMiddleware"],
    ROOT_URLCONF="apps.django_shop.views",
    SECRET_KEY="only for tests",
    USE_TZ=True,
)
django.setup()

from django.core.management import call_command  # noqa: E402

call_command("migrate", run_syncdb=True, verbosity=0)
