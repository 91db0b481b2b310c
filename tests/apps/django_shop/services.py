from django.db import transaction
from django.utils import timezone, translation

from .models import Order, User


def get_order(number: int, user: User) -> Order | None:
    return Order.objects.filter(pk=number, customer=user).first()


@transaction.atomic
def cancel(order: Order) -> Order:
    """Cancel an order."""
    order.status = Order.Status.CANCELLED
    order.save()
    return order


def discount(orders: list[Order], amount: int) -> list[Order]:
    """Take an amount off several orders."""
    for order in orders:
        if amount > order.total:
            raise ValueError(f"Order {order.pk} is worth less than that.")
        order.total -= amount
        order.save()
    return orders


def summary(user: User):
    """Return the customer's orders, in their language and time zone."""
    return {
        "yes": translation.gettext_lazy("Yes"),
        "zone": timezone.get_current_timezone_name(),
        "orders": user.order_set.all(),
    }
