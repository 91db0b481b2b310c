"""A shop whose orders belong to customers."""

from dataclasses import dataclass

from toolkit import Registry


@dataclass(frozen=True)
class User:
    name: str
    is_staff: bool = False


@dataclass
class Order:
    number: int
    customer: str


ADA, BOB, STAFF = User("ada"), User("bob"), User("root", is_staff=True)


class Shop:
    def __init__(self):
        self.orders = {1: Order(1, "ada"), 2: Order(2, "bob")}
        self.loaded, self.refunds = [], []

    def find(self, number: int):
        self.loaded.append(number)
        return self.orders.get(number)

    def refund(self, order: Order, cents: int = 100):
        self.refunds.append((order.number, cents))
        return "Refunded."

    async def arefund(self, order: Order, cents: int = 100):
        return self.refund(order, cents)

    def tools(self, function="refund", **options):
        return Registry(loaders={Order: self.find}).add(getattr(self, function), name="refund", **options)
