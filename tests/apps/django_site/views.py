"""Three views that run a `Job`, and report the request state before and after it."""

import json
import os
import threading

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path

from .job import Job
from .models import Note
from .services import get_code_location, get_query_location, get_request_state

_BLOCKED_JOBS = []
_BARRIERS = {}


def _get_barrier(name, size):
    return _BARRIERS.setdefault(name, threading.Barrier(size, timeout=10))


def _prepare_request(request):
    """Open the request's database connection, as an authentication query would."""
    if "write" in request.GET:
        Note.objects.create(text=request.GET["write"])
    location = get_query_location()
    if "barrier" in request.GET:
        _get_barrier(request.GET["barrier"], int(request.GET["size"])).wait()
    return location


def _finish_request(request, job):
    if job.is_blocked:
        _BLOCKED_JOBS.append(job)
    if "roll_back" in request.GET:
        transaction.set_rollback(True)
    return {"state_after": get_request_state(), "process": os.getpid()}


def atomic_view(request):
    """`ATOMIC_REQUESTS` applies only to this view."""
    job = Job(**json.loads(request.body))
    view = get_code_location() | _prepare_request(request)
    results = job.run()
    return JsonResponse({"view": view, "results": results} | _finish_request(request, job))


@transaction.non_atomic_requests
def sync_view(request):
    return atomic_view(request)


@transaction.non_atomic_requests
async def async_view(request):
    job = Job(**json.loads(request.body))
    view = get_code_location() | await sync_to_async(_prepare_request)(request)
    results = await job.arun()
    after = await sync_to_async(_finish_request)(request, job)
    return JsonResponse({"view": view, "results": results} | after)


@transaction.non_atomic_requests
def release(request):
    while _BLOCKED_JOBS:
        _BLOCKED_JOBS.pop().gate.set()
    return JsonResponse({})


@transaction.non_atomic_requests
def get_pool_statistics(request):
    statistics = connection.pool.get_stats()
    return JsonResponse({"size": statistics["pool_size"], "available": statistics["pool_available"]})


urlpatterns = [
    path("atomic", atomic_view),
    path("sync", sync_view),
    path("async", async_view),
    path("release", release, name="release"),
    path("pool", get_pool_statistics),
]
