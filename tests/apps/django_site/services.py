"""The functions that become tools. `Plain` and `Async` define the same functions, in sync and async form."""

import asyncio
import threading
import time
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import DatabaseError, IntegrityError, connection
from django.urls import reverse
from django.utils import timezone, translation

from .models import Note
from .tenants import get_current_tenant


def get_request_state():
    return {
        "tenant": get_current_tenant(),
        "url": reverse("release"),
        "language": translation.get_language(),
        "zone": timezone.get_current_timezone_name(),
    }


def run_sql(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def get_query_location():
    return {
        "query_thread": threading.get_ident(),
        "connection": run_sql("SELECT pg_backend_pid()"),
        "notes": [note.text for note in Note.objects.all()],
    }


def get_code_location():
    try:
        loop = id(asyncio.get_running_loop())
    except RuntimeError:
        loop = None
    return {"thread": threading.get_ident(), "loop": loop}


class Plain:
    """Each function first waits for `gate`, so that a test can block it deterministically."""

    def __init__(self, gate):
        self.gate = gate

    def _wait(self):
        while not self.gate.is_set():
            time.sleep(0.005)

    def get_state(self):
        self._wait()
        return {"code": get_request_state(), "queries": get_request_state()}

    def get_location(self):
        self._wait()
        return get_code_location() | get_query_location()

    def list_notes(self):
        self._wait()
        return Note.objects.all()

    def add(self, text: str, then: str = "succeed"):
        self._wait()
        Note.objects.create(text=text)
        if then == "raise ValueError":
            raise ValueError("Aborted.")
        if then == "raise IntegrityError":
            Note.objects.create(text=text)
        if then == "swallow IntegrityError":
            with suppress(IntegrityError):
                Note.objects.create(text=text)
        if then == "raise SQL error":
            run_sql("SELECT 1 / 0")
        if then == "swallow SQL error":
            with suppress(DatabaseError):
                run_sql("SELECT 1 / 0")
        return "Created"

    def list_with_invalid_query(self):
        """Its query fails only when the result is read."""
        self._wait()
        return Note.objects.extra(where=["no_such_column"])


class Async:
    def __init__(self, gate):
        self.gate = gate

    async def _wait(self):
        await asyncio.sleep(0.005)  # yields to the event loop at least once, as real I/O does
        while not self.gate.is_set():
            await asyncio.sleep(0.005)

    async def get_state(self):
        await self._wait()
        return {"code": get_request_state(), "queries": await sync_to_async(get_request_state)()}

    async def get_location(self):
        await self._wait()
        return get_code_location() | await sync_to_async(get_query_location)()

    async def list_notes(self):
        await self._wait()
        return Note.objects.all()

    async def add(self, text: str, then: str = "succeed"):
        await self._wait()
        await Note.objects.acreate(text=text)
        if then == "raise ValueError":
            raise ValueError("Aborted.")
        if then == "raise IntegrityError":
            await Note.objects.acreate(text=text)
        if then == "swallow IntegrityError":
            with suppress(IntegrityError):
                await Note.objects.acreate(text=text)
        if then == "raise SQL error":
            await sync_to_async(run_sql)("SELECT 1 / 0")
        if then == "swallow SQL error":
            with suppress(DatabaseError):
                await sync_to_async(run_sql)("SELECT 1 / 0")
        return "Created"

    async def list_with_invalid_query(self):
        """Its query fails only when the result is read."""
        await self._wait()
        return Note.objects.extra(where=["no_such_column"])
