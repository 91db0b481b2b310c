from django.contrib.auth.models import User
from django.db import models


class Order(models.Model):
    class Status(models.IntegerChoices):
        OPEN = 1, "Open"
        CANCELLED = 2, "Cancelled by the customer"

    customer = models.ForeignKey(User, models.CASCADE)
    status = models.IntegerField(choices=Status, default=Status.OPEN)
    total = models.DecimalField(max_digits=8, decimal_places=2, default=10)
