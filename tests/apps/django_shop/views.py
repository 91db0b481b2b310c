"""The only module that imports toolkit. The request body lists Claude's calls."""

import json

from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django.utils import timezone

from toolkit import Dispatcher, Registry

from . import services
from .models import Order, User

registry = Registry(
    [services.cancel, services.discount, services.summary],
    inject=["user"],
    loaders={Order: services.get_order},
)
registry.add(services.summary, name="parallel_summary", parallel=True, timeout=30)
tools = Dispatcher(registry, wrap=[transaction.atomic], show_errors=[ValueError])


def sync_view(request, username):
    user = User.objects.get(username=username)
    with timezone.override("Europe/Paris"):
        return JsonResponse(tools.dispatch(json.loads(request.body), context={"user": user}))


async def async_view(request, username):
    user = await User.objects.aget(username=username)
    with timezone.override("Europe/Paris"):
        return JsonResponse(await tools.adispatch(json.loads(request.body), context={"user": user}))


urlpatterns = [path("sync/<username>", sync_view), path("async/<username>", async_view)]
