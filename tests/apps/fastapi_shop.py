"""A FastAPI and SQLAlchemy shop. Its services do not use toolkit."""

from typing import Annotated

from fastapi import Body, FastAPI
from pydantic import BaseModel
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from toolkit import Dispatcher, PerCall, Registry


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    status: Mapped[str] = mapped_column(default="open")
    payment_token: Mapped[str] = mapped_column(default="hunter2")


class OrderOut(BaseModel):
    id: int
    status: str


def get_order(number: int, db: Session, user: str) -> Order | None:
    return db.scalar(select(Order).where(Order.id == number, Order.customer == user))


def cancel(db: Session, order: Order) -> Order:
    """Cancel an order."""
    order.status = "cancelled"
    db.commit()
    return order


def list_orders(db: Session, user: str) -> list[OrderOut]:
    """Return the customer's orders."""
    return db.scalars(select(Order).where(Order.customer == user))


def create_app(database):
    engine = create_engine(f"sqlite:///{database}")
    Base.metadata.create_all(engine)
    sessions = sessionmaker(engine)
    with sessions.begin() as db:
        db.add_all([Order(id=1, customer="ada"), Order(id=2, customer="bob")])
    registry = Registry([cancel, list_orders], inject=["db", "user"], loaders={Order: get_order})
    tools, app = Dispatcher(registry, context={"db": PerCall(sessions)}), FastAPI()

    @app.post("/{user}")
    async def dispatch_calls(user: str, calls: Annotated[list, Body()]):
        return await tools.adispatch(calls, context={"user": user})

    return app, engine
