"""`Doc` metadata in a parameter's annotation."""

from typing import Annotated

import annotated_doc
import pytest
import typing_extensions
from support.calls import get_input_schema, make_echo_function


@pytest.mark.parametrize("module", [typing_extensions, annotated_doc])
def test_doc_metadata_becomes_parameter_description(module):
    echo = make_echo_function(Annotated[int, module.Doc("Row count.")])
    assert get_input_schema(echo)["properties"]["x"]["description"] == "Row count."
