"""Images, XML, protocol buffers, MCP content, and the objects of client libraries.

The general rules would make a client's object send a request, or read a pipe, while it is serialized.
"""

from base64 import b64decode
from typing import Any

lazy import distributed
lazy import git
lazy import PIL.Image
lazy import urllib3
lazy from google.protobuf.message import Message
lazy from lxml import etree

from toolkit._extensions import ADAPTERS, RESPONSE_ADAPTERS, START_EVENT_FACTORIES
from toolkit._results.content import Content, Image, create_png
from toolkit._results.intermediates import Export, HttpResponse, Record
from toolkit._results.sources import adapt_file

_MAX_PIXELS = 2000  # the API's limit for each side, in a request with many images


def _adapt_pillow_image(image: PIL.Image.Image) -> Image:
    if max(image.size) > _MAX_PIXELS or image.mode not in ("1", "L", "P", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode.endswith("A") else "RGB")
        image.thumbnail((_MAX_PIXELS, _MAX_PIXELS))
    return create_png(image.save)


def _adapt_message(message: Message) -> object:
    if hasattr(message, "ToJsonString"):  # a timestamp, a duration or a field mask
        return message.ToJsonString()
    if hasattr(type(message), "keys"):  # a Struct
        return dict(message.items())
    if hasattr(type(message), "items"):  # a ListValue
        return list(message.items())
    fields = message.DESCRIPTOR.fields
    redacted = [field.name for field in fields if field.GetOptions().debug_redact]
    return Record({field.name: _read_field(message, field) for field in fields}, redacted)


def _read_field(message: Message, field: Any) -> object:
    value = getattr(message, field.name)
    if field.has_presence and not message.HasField(field.name):
        return None
    if not field.enum_type:
        return value
    names = {number: member.name for number, member in field.enum_type.values_by_number.items()}
    if isinstance(value, int):
        return names.get(value, value)
    return [names.get(number, number) for number in value]


def _adapt_commit(commit: git.Commit) -> dict[str, object]:
    """Like a row of a query, a commit is loaded when it is read. Its parents are not."""
    return {
        "hexsha": commit.hexsha,
        "author": {"name": commit.author.name, "email": commit.author.email},
        "date": commit.authored_datetime,
        "message": commit.message,
        "parents": [parent.hexsha for parent in commit.parents],
    }


def _adapt_mlflow_entity(entity: Any) -> Export:
    return Export(entity.to_dict() if hasattr(entity, "to_dict") else dict(entity), entity)


def _adapt_mlflow_dataset(dataset: Any) -> object:
    """Its `to_dict` would request all records from the tracking server."""
    if dataset.has_records():
        return _adapt_mlflow_entity(dataset)
    names = ("dataset_id", "name", "digest", "tags", "schema", "profile", "created_time")
    return {name: getattr(dataset, name) for name in names} | {"records": "[not loaded]"}


def _adapt_urllib3_response(response: urllib3.HTTPResponse) -> HttpResponse:
    is_read = response.closed or response.tell()
    return HttpResponse(response.status, response.headers, response.data if is_read else adapt_file(response))


ADAPTERS |= {
    "PIL.Image.Image": _adapt_pillow_image,
    "fastmcp.utilities.types.Image": lambda image: image.to_image_content(),
    "git.objects.commit.Commit": _adapt_commit,
    # The public `raw_data` property requests the attributes that are missing.
    "github.GithubObject.GithubObject": lambda resource: resource._rawData,
    "google.protobuf.message.Message": _adapt_message,
    "lxml.etree._Element": lambda node: etree.tostring(node, encoding="unicode", with_tail=False),
    "lxml.etree._ElementTree": lambda tree: tree.getroot(),
    "matplotlib.axes.Axes": lambda axes: axes.figure,
    "matplotlib.figure.Figure": lambda figure: create_png(figure.savefig),
    "mcp.server.mcpserver.Image": lambda image: image.to_image_content(),
    "mcp_types.ImageContent": lambda block: Image(b64decode(block.data)),
    "mcp_types.TextContent": lambda block: Content([{"type": "text", "text": block.text}]),
    "mlflow.entities._mlflow_object._MlflowObject": _adapt_mlflow_entity,
    "mlflow.entities.evaluation_dataset.EvaluationDataset": _adapt_mlflow_dataset,
    "mlflow.genai.datasets.EvaluationDataset": _adapt_mlflow_dataset,
    # Iterating a response of Slack would request the remaining pages.
    "slack_sdk.web.async_slack_response.AsyncSlackResponse": lambda response: response.data,
    "slack_sdk.web.legacy_slack_response.LegacySlackResponse": lambda response: response.data,
    "slack_sdk.web.slack_response.SlackResponse": lambda response: response.data,
    "urllib3.util.Url": lambda url: Record(url._asdict(), ["auth"] if url.auth else []),
}
RESPONSE_ADAPTERS["urllib3.HTTPResponse"] = _adapt_urllib3_response
# Dask's scheduler reruns a task when its worker dies, which no journal can detect.
START_EVENT_FACTORIES["distributed.cfexecutor.ClientExecutor"] = lambda executor, key: distributed.Event(
    key, client=executor._client
)
