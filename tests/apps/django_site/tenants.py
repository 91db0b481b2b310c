"""The current tenant, kept as multi-tenant libraries keep it: in an asgiref `Local` that middleware sets."""

from asgiref.local import Local
from django.urls import set_script_prefix
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin

_current = Local()


def get_current_tenant():
    return getattr(_current, "tenant", None)


class TenantMiddleware(MiddlewareMixin):
    def process_request(self, request):
        tenant = request.headers.get("x-tenant")
        if tenant:
            _current.tenant = tenant
            set_script_prefix(f"/{tenant}/")
            timezone.activate(request.headers["x-time-zone"])

    def process_response(self, request, response):
        if get_current_tenant():
            del _current.tenant
            timezone.deactivate()
        return response
