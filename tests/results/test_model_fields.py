"""A long or failing field of a model affects only its own part of the result."""

from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, computed_field, create_model, field_serializer
from support.results import encode_json


def create_listing(annotation, paths):
    return create_model("Listing", paths=(annotation, Field(serialization_alias="files")))(paths=paths)


@pytest.mark.parametrize(
    "create_value",
    [
        lambda paths: create_listing(list[PurePosixPath] | None, paths),
        lambda paths: create_listing(tuple[PurePosixPath, ...], paths),
        RootModel[list[PurePosixPath]],
    ],
    ids=["list", "tuple", "root"],
)
def test_long_field_is_dumped_only_up_to_the_limit(create_value, monkeypatch):
    value = create_value([PurePosixPath("/data/file")] * 10_000)
    dumped_paths = []
    monkeypatch.setattr(PurePosixPath, "__str__", lambda path: dumped_paths.append(path) or "/data/file")
    assert "of 10,000 items" in str(encode_json(value, max_result_chars=500))
    assert 0 < len(dumped_paths) < 1000


@pytest.mark.parametrize("annotation", [list[PurePosixPath], list[SecretStr], list[PurePosixPath | None]])
def test_long_field_within_the_limit_matches_model_dump(annotation):
    listing = create_listing(annotation, [f"/data/{index}" for index in range(1234)])
    assert encode_json(listing) == listing.model_dump(mode="json", by_alias=True)
    assert len(listing.paths) == 1234


def test_field_serializer_receives_the_whole_long_list():
    class Listing(BaseModel):
        paths: list[PurePosixPath]

        @field_serializer("paths")
        def count_paths(self, paths):
            return [len(paths)]

    assert encode_json(Listing(paths=["/data"] * 1234)) == {"paths": [1234]}


def test_failing_computed_field_is_a_placeholder_and_other_fields_are_sent():
    class Statistics(BaseModel):
        count: int = 0

        @computed_field
        def mean(self) -> float:
            return 0 / self.count

    expected = {"count": 0, "mean": "[Statistics: this kind of value can't be shown]"}
    assert encode_json(Statistics()) == expected
