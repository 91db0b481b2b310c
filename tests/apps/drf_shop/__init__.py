"""A Django REST framework shop. A process has one set of settings, so it joins those of `django_shop`."""

from django.core.management import call_command
from django.test import modify_settings

import apps.django_shop  # noqa: F401

modify_settings(INSTALLED_APPS={"append": "apps.drf_shop"}).enable()
call_command("migrate", run_syncdb=True, verbosity=0)
