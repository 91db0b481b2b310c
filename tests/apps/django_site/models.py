from django.db import models
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from .tenants import get_current_tenant

_OPENED_CONNECTIONS = []


@receiver(connection_created)
def retain_connection(connection, **_):
    """The garbage collector would close a leaked connection, and so conceal the leak."""
    _OPENED_CONNECTIONS.append(connection.connection)


class TenantManager(models.Manager):
    def get_queryset(self):
        rows = super().get_queryset()
        if get_current_tenant() is None:
            return rows
        return rows.filter(tenant=get_current_tenant())


class Note(models.Model):
    text = models.TextField(primary_key=True)
    tenant = models.TextField(null=True, default=get_current_tenant)

    objects = TenantManager()

    class Meta:
        db_table = "note"
        managed = False
