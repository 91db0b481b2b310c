"""A Flask-SQLAlchemy forum. Only `create_app` uses toolkit. The request body lists Claude's calls."""

import enum

from flask import Flask, abort, request
from flask_login import LoginManager, UserMixin, current_user, login_required
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import ForeignKey, select
from sqlalchemy.orm import DynamicMapped, Mapped, mapped_column, relationship

from toolkit import Dispatcher, Registry

db = SQLAlchemy()


class State(enum.IntEnum):
    OPEN = 1
    LOCKED = 2


class Member(UserMixin, db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    password_hash: Mapped[str] = mapped_column(default="scrypt:secret")
    topics: Mapped[list["Topic"]] = relationship(back_populates="owner", order_by="Topic.id")
    posts: DynamicMapped["Post"] = relationship(order_by="Post.id", viewonly=True)


class Topic(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str] = mapped_column(unique=True)
    state: Mapped[State] = mapped_column(default=State.OPEN)
    owner_id: Mapped[int] = mapped_column(ForeignKey("member.id"), default=1)
    owner: Mapped[Member] = relationship(back_populates="topics")
    posts: Mapped[list["Post"]] = relationship(order_by="Post.id")

    @property
    def replies(self):
        return len(self.posts) - 1


class Post(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]
    is_draft: Mapped[bool] = mapped_column(default=False)
    topic_id: Mapped[int] = mapped_column(ForeignKey("topic.id"))
    author_id: Mapped[int] = mapped_column(ForeignKey("member.id"))
    author: Mapped[Member] = relationship()


def populate(session, count):
    """Ada, who is member 1, owns the topics. Topic n has a question by "asker n" and an answer by "helper n"."""
    session.add_all([Member(id=1, name="ada"), Member(id=2, name="bob")])
    session.flush()
    for n in range(1, count + 1):
        question = Post(text="question", author=Member(id=1000 + n, name=f"asker {n}"))
        answer = Post(text="answer", author=Member(id=2000 + n, name=f"helper {n}"))
        session.add(Topic(title=f"topic {n}", posts=[question, answer]))
    session.commit()


def find_user_topic(number: int) -> Topic | None:
    return db.session.scalar(select(Topic).filter_by(id=number, owner_id=current_user.id))


def get_current_member():
    """Return the member who is signed in."""
    return current_user


def read(number: int):
    """Return anyone's topic."""
    return db.get_or_404(Topic, number, description="There is no such topic.")


def list_topics(page: int = 1, count: bool = True):
    """Return a page of topics."""
    return db.paginate(select(Topic).order_by(Topic.id), page=page, per_page=2, count=count)


def start(title: str) -> Topic:
    """Start a topic."""
    topic = Topic(title=title, owner_id=current_user.id)
    db.session.add(topic)
    db.session.commit()
    return topic


def lock(topic: Topic) -> Topic:
    """Lock one of the member's own topics."""
    if topic.state is State.LOCKED:
        abort(409, "It is locked already.")
    topic.state = State.LOCKED
    db.session.commit()
    return topic


def create_app(url, tools=(), **options):
    app = Flask(__name__)
    app.config.update(SQLALCHEMY_DATABASE_URI=url, SECRET_KEY="only for tests")
    db.init_app(app)
    LoginManager(app).user_loader(lambda id: db.session.get(Member, int(id)))
    registry = Registry(
        [get_current_member, read, list_topics, start, lock, *tools], loaders={Topic: find_user_topic}
    )
    dispatcher = Dispatcher(registry, **options)

    @app.post("/assistant")
    @login_required
    def assistant():
        return dispatcher.dispatch(request.json)

    return app
