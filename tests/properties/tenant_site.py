"""Middleware and views for the Django shop, which run whichever call a test has put in `current_test`."""

from contextvars import ContextVar
from types import SimpleNamespace

from apps.django_shop.models import User
from asgiref.local import Local
from django.http import JsonResponse
from django.urls import get_script_prefix, path
from django.utils import timezone, translation

SETTINGS = {
    "ROOT_URLCONF": __name__,
    "MIDDLEWARE": ["django.middleware.locale.LocaleMiddleware", f"{__name__}.create_tenant_middleware"],
}
TRACE = ContextVar("trace", default=None)
current = Local()
current_test = SimpleNamespace(harness=None)


def create_tenant_middleware(get_response):
    def middleware(request):
        current.tenant = request.GET["tenant"]
        TRACE.set(request.GET["trace"])
        with timezone.override(request.GET["zone"]):
            return get_response(request)

    return middleware


def get_request_state():
    return {
        "tenant": getattr(current, "tenant", None),
        "trace": TRACE.get(),
        "language": translation.get_language(),
        "zone": timezone.get_current_timezone_name(),
        "prefix": get_script_prefix(),
    }


def query_and_get_state():
    assert not User.objects.filter(username="nobody").exists()
    return get_request_state()


def sync_view(request):
    current_test.harness.run()
    return JsonResponse(get_request_state())


async def async_view(request):
    await current_test.harness.arun()
    return JsonResponse(get_request_state())


urlpatterns = [path("sync", sync_view), path("async", async_view)]
