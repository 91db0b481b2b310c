"""A Django REST framework application, through its test client."""

import json
import logging

import pytest
from support.calls import call_tool, make_tool_use

pytestmark = pytest.mark.heavy


def make_expected_purchase(number, status=1, label="Open"):
    return {
        "number": number,
        "status": status,
        "status_label": label,
        "lines": [
            {"product": {"name": f"pen {number}"}, "quantity": 1},
            {"product": {"name": f"ink {number}"}, "quantity": 2},
        ],
        "total": "7.50",
    }


def make_serialized_purchase(number):
    lines = [{"product": f"pen {number}", "quantity": 1}, {"product": f"ink {number}", "quantity": 2}]
    return {"number": number, "lines": lines}


def get_result_data(value):
    return json.loads(call_tool(lambda: value, {}, name="f").content)


@pytest.fixture
def user():
    from apps.drf_shop.samples import create_buyer
    from django.test import override_settings

    with override_settings(ROOT_URLCONF="apps.drf_shop.views"):
        yield create_buyer(5)


@pytest.fixture
def post_calls(user, caplog):
    """Posts calls as the user, and returns the text of each result. No call may log an exception."""
    from rest_framework.test import APIClient

    client = APIClient()
    client.force_authenticate(user)

    def post(*calls):
        results = client.post("/assistant", calls, format="json").json()["content"]
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
        return [result["content"] for result in results]

    return post


def test_serialized_purchase_includes_lines_label_and_total(post_calls, user):
    user.purchases.filter(number=2).update(status=2)
    assert json.loads(
        post_calls(make_tool_use("show_purchase", {"purchase": 2}))[0]
    ) == make_expected_purchase(2, 2, "On its way")


def test_purchase_of_another_user_is_not_found(post_calls):
    from apps.drf_shop.samples import create_buyer

    create_buyer(6)
    assert post_calls(make_tool_use("show_purchase", {"purchase": 6})) == [
        "No Purchase was found with number 6."
    ]


def test_page_includes_pagination_metadata(post_calls):
    page = json.loads(post_calls(make_tool_use("list_purchases", {"page": 2}))[0])
    assert page == {
        "page": 2,
        "pages": 3,
        "total": 5,
        "items": [make_expected_purchase(3), make_expected_purchase(4)],
    }


def test_result_function_gets_request(post_calls):
    assert post_calls(make_tool_use("get_link", {"purchase": 3})) == ["http://testserver/purchases/3"]


def test_later_call_reads_the_write_of_an_earlier_call(post_calls):
    arguments = {"purchase": 1}
    before, added, after = post_calls(
        make_tool_use("show_purchase", arguments),
        make_tool_use("add_line", arguments | {"product": "nib", "quantity": 4}),
        make_tool_use("show_purchase", arguments),
    )
    assert json.loads(before) == make_expected_purchase(1)
    assert json.loads(added) == {"product": "nib", "quantity": 4}
    assert json.loads(after)["lines"][2:] == [{"product": {"name": "nib"}, "quantity": 4}]
    assert json.loads(after)["total"] == "17.50"


def test_serializer_validation_error_is_shown_and_rolled_back(post_calls):
    from apps.drf_shop.models import Product

    assert post_calls(make_tool_use("add_line", {"purchase": 1, "product": "refused", "quantity": 0})) == [
        'HTTP 400: {"quantity": ["Ensure this value is greater than or equal to 1."]}'
    ]
    assert not Product.objects.filter(name="refused")


def test_custom_api_exception_shows_status_and_detail(post_calls, user):
    user.purchases.update(status=2)
    assert post_calls(make_tool_use("add_line", {"purchase": 1, "product": "nib", "quantity": 1})) == [
        "HTTP 409: This purchase is on its way already."
    ]


def test_model_validation_error_names_field(post_calls):
    assert post_calls(
        make_tool_use("rename", {"email": "ada"}), make_tool_use("rename", {"email": "ada@example.com"})
    ) == [
        'Not valid: {"email": ["Enter a valid email address."]}',
        '{"email":"ada@example.com"}',
    ]


def test_framework_errors_show_only_public_text(user, caplog):
    from django.core.exceptions import PermissionDenied
    from django.http import Http404
    from rest_framework import exceptions

    def get_error_text(error):
        def fail():
            raise error

        return call_tool(fail, {}).content

    assert get_error_text(PermissionDenied("bob's purchase")) == "Permission denied."
    assert get_error_text(Http404("bob's purchase")) == "Not found."
    assert get_error_text(exceptions.NotFound()) == "HTTP 404: Not found."
    assert get_error_text(exceptions.PermissionDenied("Staff only.")) == "HTTP 403: Staff only."
    assert (
        get_error_text(exceptions.Throttled(3))
        == "HTTP 429: Request was throttled. Expected available in 3 seconds."
    )
    nested = exceptions.ValidationError({"lines": [{}, {"password": "Trop léger."}]})
    assert get_error_text(nested) == 'HTTP 400: {"lines": [{}, {"password": "Trop léger."}]}'
    assert not caplog.records
    assert get_error_text(exceptions.APIException("db.internal is down")).startswith(
        "The tool failed: APIException."
    )
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_returned_serializer_is_serialized_as_its_data(user):
    from apps.drf_shop.services import PurchaseSerializer

    one = PurchaseSerializer(user.purchases.first())
    many = PurchaseSerializer(user.purchases.all()[:2], many=True)
    assert get_result_data(one) == get_result_data(one.data) == make_serialized_purchase(1)
    assert (
        get_result_data(many)
        == get_result_data(many.data)
        == [make_serialized_purchase(1), make_serialized_purchase(2)]
    )
    assert get_result_data({"found": [one]}) == {"found": [make_serialized_purchase(1)]}


def test_serializer_password_is_redacted(user):
    from apps.drf_shop.services import AccountSerializer

    assert get_result_data(AccountSerializer(user)) == {"email": "", "password": "[hidden]"}
    assert (
        get_result_data(AccountSerializer([user] * 300, many=True))
        == [{"email": "", "password": "[hidden]"}] * 300
    )


def test_serializer_that_is_not_valid_gives_its_errors(user):
    from apps.drf_shop.services import LineSerializer

    serializer = LineSerializer(data={"quantity": "some"})
    serializer.is_valid()
    assert get_result_data(serializer) == {"errors": {"quantity": ["A valid integer is required."]}}


def test_returned_response_keeps_its_pagination_and_status(user):
    from apps.drf_shop.views import Purchases
    from rest_framework.test import APIRequestFactory, force_authenticate

    def call_list_view(signed_in):
        request = APIRequestFactory().get("/purchases")
        force_authenticate(request, signed_in)
        result = call_tool(lambda: Purchases.as_view()(request), {}, name="f")
        return result.status, json.loads(result.content)

    page = {
        "count": 5,
        "next": "http://testserver/purchases?page=2",
        "previous": None,
        "results": [make_serialized_purchase(1), make_serialized_purchase(2)],
    }
    error_body = {"detail": "Authentication credentials were not provided."}
    assert call_list_view(user) == ("ok", {"status_code": 200, "body": page})
    assert call_list_view(None) == ("error", {"status_code": 403, "body": error_body})


@pytest.mark.parametrize("evaluate", [list, lambda rows: rows], ids=["list", "lazy"])
def test_values_query_password_is_redacted(user, evaluate):
    rows = type(user).objects.filter(id=user.id)
    assert get_result_data(evaluate(rows.values()))[0]["password"] == "[hidden]"
    assert get_result_data(evaluate(rows.values("id", "password"))) == [
        {"id": user.id, "password": "[hidden]"}
    ]
    assert get_result_data(evaluate(user.purchases.values("buyer__password")[:1])) == [
        {"buyer__password": "[hidden]"}
    ]


def test_values_list_rows_include_column_names(user):
    rows = user.purchases.all()[:1]
    assert get_result_data(rows.values_list("number", "payment_token")) == [
        {"number": 1, "payment_token": "[hidden]"}
    ]
    assert get_result_data(rows.values_list("number", flat=True)) == [1]
    assert get_result_data(rows.values_list("payment_token", flat=True)) == ["[hidden]"]


def test_truncated_page_keeps_total(user):
    from django.core.paginator import Paginator

    page = Paginator(user.purchases.values("number", "status", "buyer__username"), 4).page(1)
    truncated = json.loads(call_tool(lambda: page, {}, name="f", max_result_chars=250).content)
    assert (truncated["page"], truncated["pages"], truncated["total"], truncated["items"][0]["number"]) == (
        1,
        2,
        5,
        1,
    )
    assert f"{len(truncated['items'])} of 4 items" in truncated["items (shortened)"]
