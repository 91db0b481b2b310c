"""The customer support tasks: one question, and a session of 30 turns."""

from dataclasses import replace

from task_script import PeerTool, Question, Task
from task_shop_tools import NAMES, TOOLS

SYSTEM = """You assist the support staff of an online shop for household goods.
Look up the facts before you answer, and cite order, shipment and ticket ids. Never guess a delivery date.
A delivery is late if it arrives more than two working days after the promised date. For a late delivery,
staff may refund the shipping fee, or offer a coupon of 10% to plus and business customers. A damaged item is
replaced if any warehouse has it in stock; otherwise suggest a similar product or a refund. More than five
refunds in a year, or a refund above 250 euros, requires a supervisor's approval.
Answer in at most five sentences, and end with the action that you recommend."""
ANSWER = (
    "Three recent shipments were late, all from the Hamburg warehouse, and each contained a backordered item. "
    "The open order has the same problem, but Lyon has the item in stock. The customer has had four refunds "
    "this year, so no approval is required. I recommend shipping from Lyon and refunding the shipping fee."
)


def build_tasks():
    peer_tools = [PeerTool(function, function.__name__) for function in TOOLS]
    records = Task(
        title="8 tools that return records",
        system=SYSTEM,
        toolkit_tools=TOOLS,
        peer_tools=peer_tools,
        cold_questions=[build_delivery_question(NAMES[0], 1042)],
        warm_questions=[build_delivery_question(NAMES[1], 2317)],
    )
    session = replace(
        records,
        title="30 turns",
        cold_questions=build_session(NAMES[:3], 3000),
        warm_questions=build_session(NAMES[3:], 4000),
    )
    with_breakpoint = replace(session, title="30 turns, with a user's breakpoint", has_user_breakpoint=True)
    return [records, session, with_breakpoint]


def build_session(names, first_id):
    """For each customer, a question of 7 turns and a question of 3."""
    questions = []
    for customer_id, name in enumerate(names, first_id):
        questions.append(build_delivery_question(name, customer_id))
        questions.append(build_replacement_question(customer_id))
    return questions


def build_delivery_question(name, customer_id):
    customer = {"customer_id": customer_id}
    turns = [
        {"search_customers": {"query": name}},
        {"list_orders": customer},
        {"list_shipments": customer, "list_tickets": customer},
        {"list_order_items": {"order_id": f"ORD-51{customer_id}"}},
        {"list_stock": {"sku": f"SKU-20{customer_id}"}},
        {"list_refunds": customer},
    ]
    return Question(f"{name} says that orders keep arriving late. Why, and what can we offer?", turns, ANSWER)


def build_replacement_question(customer_id):
    turns = [
        {"search_products": {"query": "desk lamp", "max_price": 50 + customer_id % 100}},
        {"list_stock": {"sku": f"SKU-30{customer_id}"}},
    ]
    return Question("Is there a similar product that we could ship today instead?", turns, ANSWER)
