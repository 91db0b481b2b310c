"""Django's relations that an encoder or a return model names: the right rows, in a fixed number of queries."""

import pytest
from pydantic import BaseModel
from relations import (
    Hit,
    Named,
    PurchaseOut,
    Purchases,
    each_selection_mode,
    each_tool_kind,
    get_result_data,
    make_expected_purchases,
)

pytestmark = pytest.mark.heavy


class Shop:
    def __init__(self):
        from apps.drf_shop import models, samples

        self.models = models
        self.create_buyer = samples.create_buyer
        self.queries = []
        self.encoders = {
            models.Purchase: ["number", "lines"],
            models.Line: ["quantity", "product"],
            models.Product: ["name"],
        }

    def get_selection_options(self, by_model, model):
        return {"returns": model} if by_model else {"encoders": self.encoders}

    def assert_constant_queries(self, make, expected, **options):
        """Check the data for 5 and 150 rows, and return the query count, which must be equal for both."""
        counts = []
        for size in (5, 150):
            value = make(self.create_buyer(size))
            self.queries.clear()
            assert get_result_data(lambda: value, **options) == expected(size)  # noqa: B023
            counts.append(len(self.queries))
        assert counts[0] == counts[1]
        return counts[0]


@pytest.fixture
def shop(monkeypatch):
    from django.db.backends.utils import CursorWrapper

    shop, execute = Shop(), CursorWrapper.execute

    def record_query(cursor, sql, params=None):  # on whichever thread it runs
        shop.queries.append(sql)
        return execute(cursor, sql, params)

    monkeypatch.setattr(CursorWrapper, "execute", record_query)
    return shop


@each_selection_mode
@each_tool_kind
@pytest.mark.parametrize(
    ("make", "queries"),
    [
        pytest.param(lambda user: user.purchases.all(), 3, id="queryset"),
        pytest.param(lambda user: user.purchases, 3, id="manager"),
        pytest.param(lambda user: list(user.purchases.all()), 2, id="list"),
        pytest.param(lambda user: user.purchases.prefetch_related("lines__product"), 3, id="prefetched"),
    ],
)
def test_two_relation_levels_take_constant_queries(shop, dispatch, by_model, is_async, make, queries):
    get_selection_options = shop.get_selection_options(by_model, list[PurchaseOut])
    assert (
        shop.assert_constant_queries(
            make, make_expected_purchases, run=dispatch, is_async=is_async, **get_selection_options
        )
        == queries
    )


@each_selection_mode
def test_relations_in_page_are_preloaded(shop, by_model):
    from django.core.paginator import Paginator

    shop.assert_constant_queries(
        lambda user: Paginator(user.purchases.all(), 200).page(1),
        lambda size: {"page": 1, "pages": 1, "total": size, "items": make_expected_purchases(size)},
        **shop.get_selection_options(by_model, list[PurchaseOut]),
    )


@each_selection_mode
@pytest.mark.parametrize(
    "evaluate",
    [lambda rows: list(rows.all()), lambda rows: rows.all(), lambda rows: rows],
    ids=["list", "lazy", "manager"],
)
def test_relations_in_envelope_are_preloaded(shop, by_model, evaluate):
    shop.assert_constant_queries(
        lambda user: {"purchases": evaluate(user.purchases)},
        lambda size: {"purchases": make_expected_purchases(size)},
        **shop.get_selection_options(by_model, Purchases),
    )


@each_selection_mode
@pytest.mark.parametrize("is_lazy", [False, True], ids=["user", "request.user"])
def test_three_relation_levels_of_one_user_are_preloaded(shop, by_model, is_lazy):
    from django.utils.functional import SimpleLazyObject

    shop.encoders[shop.models.User] = ["purchases"]
    shop.assert_constant_queries(
        lambda user: SimpleLazyObject(lambda: user) if is_lazy else user,
        lambda size: {"purchases": make_expected_purchases(size)},
        **shop.get_selection_options(by_model, Purchases),
    )


@pytest.mark.parametrize("holder", [dict, Hit])
def test_entities_nested_in_records_are_preloaded(shop, holder):
    shop.assert_constant_queries(
        lambda user: [holder(found=item) for item in user.purchases.all()],
        lambda size: [{"found": item} for item in make_expected_purchases(size)],
        encoders=shop.encoders,
    )


def test_relations_are_preloaded_across_batches(shop):
    user = shop.create_buyer(450)
    shop.queries.clear()
    assert get_result_data(user.purchases.all, encoders=shop.encoders) == make_expected_purchases(450)
    assert len(shop.queries) <= 1 + 2 * 3


def test_unselected_prefetched_relation_is_placeholder(shop):
    user = shop.create_buyer(1)
    rows = user.purchases.select_related("buyer").prefetch_related("lines")
    columns = {"buyer_id": user.id, "number": 1, "status": 1, "status_label": "Open"}
    expected = [
        columns | {"id": rows.first().id, "payment_token": "[hidden]", "lines": "[2 Line rows, not shown]"}
    ]
    assert get_result_data(rows.all) == get_result_data(lambda: list(rows)) == expected


def test_password_in_selected_relation_is_redacted(shop):
    rows = shop.create_buyer(1).purchases
    assert (
        get_result_data(rows.get, encoders={shop.models.Purchase: ["buyer"]})["buyer"]["password"]
        == "[hidden]"
    )


def test_selected_choice_has_label(shop):
    rows = shop.create_buyer(2).purchases
    rows.filter(number=2).update(status=2)
    assert get_result_data(rows.all, encoders={shop.models.Purchase: ["status"]}) == [
        {"status": 1, "status_label": "Open"},
        {"status": 2, "status_label": "On its way"},
    ]


def test_missing_to_one_relation_is_null(shop):
    rows = shop.create_buyer(2).purchases
    shop.models.Parcel.objects.create(purchase=rows.last(), location="Lyon")
    names = {shop.models.Purchase: ["parcel"], shop.models.Parcel: ["location"]}
    assert get_result_data(rows.all, encoders=names) == [{"parcel": None}, {"parcel": {"location": "Lyon"}}]


@each_selection_mode
def test_preloading_keeps_filter_of_existing_prefetch(shop, by_model):
    from django.db.models import Prefetch

    pens = Prefetch("lines", shop.models.Line.objects.filter(quantity=1))
    rows = shop.create_buyer(1).purchases.prefetch_related(pens)
    assert get_result_data(rows.all, **shop.get_selection_options(by_model, list[PurchaseOut])) == [
        {"number": 1, "lines": [{"quantity": 1, "product": {"name": "pen 1"}}]}
    ]


def test_preloading_keeps_filter_of_reverse_many_to_many_prefetch(shop):
    from django.contrib.auth.models import Group
    from django.db.models import Prefetch

    User, ada, bob = shop.models.User, shop.create_buyer(0), shop.create_buyer(0)
    group = ada.groups.create(name=f"friends of {ada}")
    group.user_set.add(bob)
    rows = Group.objects.filter(id=group.id).prefetch_related(
        Prefetch("user_set", User.objects.filter(id=ada.id))
    )
    names = {Group: ["user_set"], User: ["id"]}
    assert get_result_data(rows.all, encoders=names) == [{"user_set": [{"id": ada.id}]}]
    assert get_result_data(lambda: group, encoders=names) == {"user_set": [{"id": ada.id}, {"id": bob.id}]}
    assert not group._prefetched_objects_cache


@each_selection_mode
def test_preloading_keeps_filter_of_default_manager(shop, by_model):
    user = shop.create_buyer(2)
    shop.models.Line.objects.filter(purchase__buyer=user, quantity=2).update(is_withdrawn=True)
    expected = [item | {"lines": item["lines"][:1]} for item in make_expected_purchases(2)]
    assert (
        get_result_data(user.purchases.all, **shop.get_selection_options(by_model, list[PurchaseOut]))
        == expected
    )


@each_selection_mode
def test_selected_deferred_column_is_preloaded(shop, by_model):
    get_selection_options = shop.get_selection_options(by_model, list[PurchaseOut])
    assert (
        shop.assert_constant_queries(
            lambda user: user.purchases.only("id", "buyer"), make_expected_purchases, **get_selection_options
        )
        == 4
    )
    purchase = shop.create_buyer(1).purchases.only("id", "buyer").get()
    assert get_result_data(lambda: [purchase], **get_selection_options) == make_expected_purchases(1)
    assert "number" in purchase.get_deferred_fields()


def test_return_model_combines_with_encoders(shop):
    from django.core.paginator import Paginator

    shop.assert_constant_queries(
        lambda user: Paginator(list(user.purchases.all()), 200).page(1),
        lambda size: {"page": 1, "pages": 1, "total": size, "items": make_expected_purchases(size)},
        returns=list[PurchaseOut],
        encoders={shop.models.Purchase: ["number"]},
    )


def test_generator_writes_are_visible_in_later_items(shop):
    purchase = shop.create_buyer(1).purchases.get()

    def yield_before_and_after_delete():
        yield purchase
        shop.models.Line.objects.filter(purchase=purchase).delete()
        yield purchase

    assert get_result_data(yield_before_and_after_delete, encoders=shop.encoders) == [
        *make_expected_purchases(1),
        {"number": 1, "lines": []},
    ]


def test_selected_many_to_many_relation_is_sent(shop):
    class UserOut(BaseModel):
        username: str
        groups: list[Named]

    user = shop.create_buyer(0)
    user.groups.create(name=f"friends of {user}")
    assert get_result_data(lambda: user, UserOut) == {
        "username": str(user),
        "groups": [{"name": f"friends of {user}"}],
    }


@each_selection_mode
@each_tool_kind
def test_second_call_sees_new_rows(shop, dispatch, by_model, is_async):
    purchase = shop.create_buyer(1).purchases.get()
    options = {"run": dispatch, "is_async": is_async, **shop.get_selection_options(by_model, PurchaseOut)}
    assert get_result_data(lambda: purchase, **options) == make_expected_purchases(1)[0]
    shop.models.Line.objects.filter(purchase=purchase, quantity=1).delete()
    shop.models.Product.objects.filter(line__purchase=purchase).update(name="nib")
    assert get_result_data(lambda: purchase, **options)["lines"] == [
        {"quantity": 2, "product": {"name": "nib"}}
    ]


def test_second_call_sees_new_relation_to_one(shop):
    purchase = shop.create_buyer(1).purchases.get()
    names = {shop.models.Purchase: ["parcel"], shop.models.Parcel: ["location"]}
    assert get_result_data(lambda: purchase, encoders=names) == {"parcel": None}
    shop.models.Parcel.objects.create(purchase_id=purchase.id, location="Lyon")
    assert get_result_data(lambda: purchase, encoders=names) == {"parcel": {"location": "Lyon"}}
