"""The responses, pages, files and errors of Django, Django REST framework, Flask, Werkzeug and Starlette."""

lazy import flask
lazy import werkzeug
lazy from django import http
lazy from django.core.exceptions import ValidationError
lazy from django.core.paginator import Page
lazy from flask_sqlalchemy.pagination import Pagination
lazy from rest_framework.serializers import BaseSerializer

from toolkit._extensions import (
    ADAPTERS,
    ERROR_FORMATTERS,
    INVALID_TOOL_CLASSES,
    RESPONSE_ADAPTERS,
    VIEW_TUPLE_ADAPTERS,
    format_detail,
)
from toolkit._results.intermediates import Envelope, HttpResponse, Unsupported, create_page
from toolkit._results.sources import adapt_streamed_response


def _adapt_django_page(page: Page) -> Envelope:
    paginator = page.paginator
    return create_page(page.object_list, page=page.number, pages=paginator.num_pages, total=paginator.count)


def _adapt_flask_page(page: Pagination) -> Envelope:
    if page.total is None:  # with `count=False`, `pages` would be 0
        return create_page(page.items, page=page.page, per_page=page.per_page, total=None)
    return create_page(page.items, page=page.page, pages=page.pages, total=page.total)


def _adapt_drf_serializer(serializer: BaseSerializer) -> object:
    """After a failed `is_valid`, `data` only repeats the input."""
    if getattr(serializer, "_errors", None):
        return {"errors": serializer.errors}
    return serializer.data


def _create_response(response: http.HttpResponse | werkzeug.Response, body: object) -> HttpResponse:
    return HttpResponse(response.status_code, response.headers, body)


def _adapt_django_response(response: http.HttpResponse) -> HttpResponse:
    return _create_response(response, response.content)


def _adapt_werkzeug_response(response: werkzeug.Response) -> object:
    if response.is_streamed:
        return adapt_streamed_response(response.status_code, response.headers, response.iter_encoded())
    return _create_response(response, response.get_data())


def _format_http_error(status: int | None, detail: object) -> str | None:
    """Only a 4xx is shown, because the body of a 5xx may be a traceback."""
    if status not in range(400, 500):
        return None
    return f"HTTP {status}: {format_detail(detail)}"


def _format_werkzeug_error(error: werkzeug.exceptions.HTTPException) -> str | None:
    if error.response is not None:  # from `abort(response)`
        return _format_http_error(error.response.status_code, error.response.get_data(as_text=True))
    detail = getattr(error, "data", None)  # set by flask-restx
    return _format_http_error(error.code, detail or error.description)


def _format_validation_error(error: ValidationError) -> str:
    detail = error.message_dict if hasattr(error, "error_dict") else " ".join(error.messages)
    return f"Not valid: {format_detail(detail)}"


ADAPTERS |= {
    "django.core.files.File": lambda file: file.file,
    "django.core.paginator.Page": _adapt_django_page,
    "django.forms.utils.ErrorList": list,
    "django.utils.functional.Promise": str,
    "flask_sqlalchemy.pagination.Pagination": _adapt_flask_page,
    "rest_framework.serializers.BaseSerializer": _adapt_drf_serializer,
    "werkzeug.datastructures.FileStorage": lambda upload: upload.stream,
}
RESPONSE_ADAPTERS |= {
    "django.http.HttpResponse": _adapt_django_response,
    "django.http.StreamingHttpResponse": lambda response: adapt_streamed_response(
        response.status_code, response.headers, iter(response)
    ),
    "django.template.response.SimpleTemplateResponse": lambda response: _adapt_django_response(
        response.render()
    ),
    "rest_framework.response.Response": lambda response: _create_response(response, response.data),
    # A file or a stream has no body until it is sent.
    "starlette.responses.Response": lambda response: _create_response(
        response, getattr(response, "body", Unsupported(response))
    ),
    "werkzeug.Response": _adapt_werkzeug_response,
}
ERROR_FORMATTERS |= {
    # Django does not show its own users the message of the first two.
    "django.core.exceptions.PermissionDenied": "Permission denied.",
    "django.http.Http404": "Not found.",
    "django.core.exceptions.ValidationError": _format_validation_error,
    "rest_framework.exceptions.APIException": lambda error: _format_http_error(
        error.status_code, error.detail
    ),
    "starlette.exceptions.HTTPException": lambda error: _format_http_error(error.status_code, error.detail),
    "werkzeug.exceptions.HTTPException": _format_werkzeug_error,
}
INVALID_TOOL_CLASSES |= {
    "django.forms.BaseForm": "a Django form",
    "rest_framework.serializers.BaseSerializer": "a Django REST framework serializer",
}
VIEW_TUPLE_ADAPTERS["flask.Response"] = lambda result: flask.make_response(result)
