from django.contrib.auth.models import User
from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=40)
    price = models.DecimalField(max_digits=8, decimal_places=2, default="2.50")

    class Meta:
        ordering = ["id"]


class Purchase(models.Model):
    class Status(models.IntegerChoices):
        OPEN = 1, "Open"
        SHIPPED = 2, "On its way"

    buyer = models.ForeignKey(User, models.CASCADE, related_name="purchases")
    number = models.IntegerField()
    status = models.IntegerField(choices=Status, default=Status.OPEN)
    payment_token = models.CharField(max_length=40, default="tok_live")

    class Meta:
        ordering = ["number"]

    @property
    def total(self):
        return sum(line.quantity * line.product.price for line in self.lines.all())


class Current(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(is_withdrawn=False)


class Line(models.Model):
    purchase = models.ForeignKey(Purchase, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.CASCADE)
    quantity = models.IntegerField()
    is_withdrawn = models.BooleanField(default=False)
    objects = Current()

    class Meta:
        ordering = ["id"]


class Parcel(models.Model):
    purchase = models.OneToOneField(Purchase, models.CASCADE, related_name="parcel")
    location = models.CharField(max_length=40)
