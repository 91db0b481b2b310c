"""Rows for tests."""

from uuid import uuid4

from .models import Line, Product, Purchase, User


def create_buyer(count):
    """Create a user with `count` purchases. Purchase n has one "pen n" and two "ink n"."""
    user = User.objects.create(username=uuid4().hex, password="pbkdf2$secret")
    purchases = Purchase.objects.bulk_create(Purchase(buyer=user, number=n) for n in range(1, count + 1))
    for quantity, name in enumerate(["pen", "ink"], start=1):
        products = Product.objects.bulk_create(Product(name=f"{name} {item.number}") for item in purchases)
        Line.objects.bulk_create(
            Line(purchase=purchase, product=product, quantity=quantity)
            for purchase, product in zip(purchases, products, strict=True)
        )
    return user
