"""The shop's serializers and functions, which do not import toolkit."""

from django.core.paginator import Paginator
from django.shortcuts import get_object_or_404
from rest_framework import exceptions, serializers
from rest_framework.pagination import PageNumberPagination

from .models import Line, Product, Purchase, User


class LineSerializer(serializers.ModelSerializer):
    product = serializers.SlugRelatedField("name", read_only=True)

    class Meta:
        model = Line
        fields = ["product", "quantity"]
        extra_kwargs = {"quantity": {"min_value": 1}}


class PurchaseSerializer(serializers.ModelSerializer):
    lines = LineSerializer(many=True, read_only=True)

    class Meta:
        model = Purchase
        fields = ["number", "lines"]


class AccountSerializer(serializers.ModelSerializer):
    class Meta:
        model = User
        fields = ["email", "password"]


class AlreadyShipped(exceptions.APIException):
    status_code = 409
    default_detail = "This purchase is on its way already."


class TwoItemPagination(PageNumberPagination):
    page_size = 2


def get_purchase(number: int, user: User) -> Purchase:
    return get_object_or_404(Purchase, number=number, buyer=user)


def show_purchase(purchase: Purchase) -> Purchase:
    """Return a purchase."""
    return purchase


def list_purchases(user: User, page: int = 1):
    """Return a page of the user's purchases."""
    return Paginator(user.purchases.all(), 2).get_page(page)


def add_line(purchase: Purchase, product: str, quantity: int) -> LineSerializer:
    """Add a product to a purchase."""
    if purchase.status == Purchase.Status.SHIPPED:
        raise AlreadyShipped
    new_product = Product.objects.create(name=product)
    serializer = LineSerializer(data={"quantity": quantity})
    serializer.is_valid(raise_exception=True)
    serializer.save(purchase=purchase, product=new_product)
    return serializer


def rename(user: User, email: str) -> User:
    """Change the user's address."""
    user.email = email
    user.full_clean()
    user.save()
    return user
