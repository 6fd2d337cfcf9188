"""The report of `jaxlr train --report`: one page that needs no other file and runs no script."""

import base64
from collections.abc import Iterable
from importlib import metadata, resources

import jinja2

from jaxlr.cli.pictures import Picture
from jaxlr.cli.report import Fact, Section
from jaxlr.errors import printable


def render(
    title: str, facts: Iterable[Fact], sections: Iterable[Section], pictures: Iterable[Picture]
) -> bytes:
    """The page. The template escapes every value, and control characters are spelled out."""
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = environment.from_string(
        resources.files(__package__).joinpath("page.html").read_text("utf-8")
    )
    version = metadata.version("jaxlr")
    return template.render(
        title=title, facts=facts, sections=sections, pictures=pictures, version=version
    ).encode()
