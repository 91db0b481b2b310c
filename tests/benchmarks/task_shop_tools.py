"""Eight tools of an online shop. Each returns records generated from a seed of its arguments."""

import random
from datetime import date, timedelta
from typing import Literal

NAMES = ["Maria Keller", "Tom Okafor", "Lena Fischer", "Ravi Menon", "Sofia Marino", "Jonas Berg"]
CITIES = ["Hamburg", "Lyon", "Rotterdam", "Milan", "Vienna", "Porto"]
PRODUCTS = ["Oak desk lamp", "Wool blanket, grey", "Cast iron pan 28 cm", "Ceramic mug, set of 4"]
TICKET_MESSAGES = [
    "The parcel was due on Monday and the tracking page has not changed since last week.",
    "One item arrived with a cracked base. I attached two photos of it and of the box.",
    "Please send the invoice again with our VAT number on it.",
]


def search_customers(query: str, limit: int = 10) -> list[dict]:
    """Find customers by name, email address or phone number.

    Args:
        query: All or part of a name, email address or phone number.
        limit: The maximum number of customers to return.
    """
    generator = random.Random(query)
    return [
        {
            "customer_id": generator.randrange(1000, 9999),
            "name": (name := generator.choice(NAMES)),
            "email": name.lower().replace(" ", ".") + "@example.com",
            "city": generator.choice(CITIES),
            "tier": generator.choice(["standard", "plus", "business"]),
            "created_at": generate_date(generator),
        }
        for _ in range(limit)
    ]


def list_orders(
    customer_id: int, status: Literal["open", "shipped", "delivered"] | None = None, limit: int = 25
) -> list[dict]:
    """List a customer's orders, newest first.

    Args:
        customer_id: The id from search_customers.
        status: Return only orders with this status.
        limit: The maximum number of orders to return.
    """
    generator = random.Random(f"orders {customer_id}")
    return [
        {
            "order_id": generate_id(generator, "ORD"),
            "status": status or generator.choice(["open", "shipped", "delivered"]),
            "created_at": generate_date(generator),
            "item_count": generator.randint(1, 8),
            "total": generate_price(generator),
            "currency": "EUR",
            "shipping_city": generator.choice(CITIES),
            "coupon": generator.choice([None, None, "WINTER10"]),
        }
        for _ in range(limit)
    ]


def list_order_items(order_id: str) -> list[dict]:
    """List the items of an order.

    Args:
        order_id: An order id, such as ORD-123456.
    """
    generator = random.Random(order_id)
    return [
        {
            "sku": generate_id(generator, "SKU"),
            "product_name": generator.choice(PRODUCTS),
            "quantity": generator.randint(1, 4),
            "unit_price": generate_price(generator),
            "backordered": generator.random() < 0.2,
        }
        for _ in range(6)
    ]


def list_shipments(customer_id: int, limit: int = 25) -> list[dict]:
    """List the shipments to a customer, with promised and actual delivery dates.

    Args:
        customer_id: The id from search_customers.
        limit: The maximum number of shipments to return.
    """
    generator = random.Random(f"shipments {customer_id}")
    return [
        {
            "shipment_id": generate_id(generator, "SHP"),
            "order_id": generate_id(generator, "ORD"),
            "carrier": generator.choice(["DHL", "UPS", "GLS"]),
            "tracking_number": str(generator.randrange(10**11, 10**12)),
            "warehouse": generator.choice(CITIES),
            "promised_at": generate_date(generator),
            "delivered_at": generator.choice([generate_date(generator), None]),
        }
        for _ in range(limit)
    ]


def list_tickets(customer_id: int, limit: int = 10) -> list[dict]:
    """List a customer's support tickets, each with its last message.

    Args:
        customer_id: The id from search_customers.
        limit: The maximum number of tickets to return.
    """
    generator = random.Random(f"tickets {customer_id}")
    return [
        {
            "ticket_id": generate_id(generator, "TCK"),
            "status": generator.choice(["open", "pending", "closed"]),
            "assignee": generator.choice(NAMES),
            "updated_at": generate_date(generator),
            "last_message": generator.choice(TICKET_MESSAGES),
        }
        for _ in range(limit)
    ]


def list_refunds(customer_id: int) -> list[dict]:
    """List the refunds paid to a customer in the last year.

    Args:
        customer_id: The id from search_customers.
    """
    generator = random.Random(f"refunds {customer_id}")
    return [
        {
            "refund_id": generate_id(generator, "REF"),
            "order_id": generate_id(generator, "ORD"),
            "amount": generate_price(generator),
            "reason": generator.choice(["damaged", "late delivery", "returned"]),
            "paid_at": generate_date(generator),
        }
        for _ in range(4)
    ]


def search_products(query: str, max_price: float | None = None, limit: int = 20) -> list[dict]:
    """Search the product catalogue.

    Args:
        query: Words from a product's name or category.
        max_price: The maximum price, in euros.
        limit: The maximum number of products to return.
    """
    generator = random.Random(f"{query} {max_price}")
    return [
        {
            "sku": generate_id(generator, "SKU"),
            "name": generator.choice(PRODUCTS),
            "category": generator.choice(["kitchen", "lighting", "textiles"]),
            "price": generate_price(generator),
            "rating": round(generator.uniform(3, 5), 1),
            "in_stock": generator.random() < 0.8,
        }
        for _ in range(limit)
    ]


def list_stock(sku: str) -> list[dict]:
    """List the stock of a product in each warehouse.

    Args:
        sku: A product's SKU, such as SKU-123456.
    """
    generator = random.Random(sku)
    return [
        {
            "warehouse": city,
            "available": generator.randrange(200),
            "reserved": generator.randrange(30),
            "next_delivery": generate_date(generator),
        }
        for city in CITIES
    ]


def generate_id(generator, prefix):
    return f"{prefix}-{generator.randrange(100_000, 1_000_000)}"


def generate_date(generator):
    return (date(2026, 1, 1) + timedelta(generator.randrange(365))).isoformat()


def generate_price(generator):
    return generator.randrange(500, 40_000) / 100


TOOLS = [
    search_customers,
    list_orders,
    list_order_items,
    list_shipments,
    list_tickets,
    list_refunds,
    search_products,
    list_stock,
]
