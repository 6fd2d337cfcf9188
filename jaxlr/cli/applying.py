"""Reading a file as a saved model needs it, a chunk at a time."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from jaxlr.cli.files import reading_options
from jaxlr.data.files.conversion import Rule
from jaxlr.data.files.formats import Raw, open_raw
from jaxlr.data.files.options import Options
from jaxlr.data.files.reading import follow
from jaxlr.data.files.records import column_names, find_names
from jaxlr.data.files.sources import locate
from jaxlr.errors import listing
from jaxlr.fitting.model_file import load_with_metadata
from jaxlr.fitting.result import Fit


class Application(NamedTuple):
    """A model, what training remembered beside it, and a file to apply it to."""

    fit: Fit
    remembered: dict[str, Any]
    raw: Raw
    options: Options
    names: list[str]

    def features(self, others: list[str]) -> list[str]:
        """The file's columns for the model's. One trained on an array takes them in order."""
        schema = self.fit.schema
        if schema.named or set(schema.names) <= set(self.names):
            return find_names(schema.names, self.names)
        columns = [name for name in self.names if name not in others]
        if len(columns) != len(schema.names):
            raise ValueError(
                f"the model was trained on {len(schema.names)} unnamed columns, so the file needs "
                f"just those besides any --id or --target, but it has {listing(columns)}"
            )
        return columns

    def chunks(self, features: list[str], others: Mapping[str, Rule]) -> Iterator[pd.DataFrame]:
        """The features and `others`, each read by its rule."""
        rules, schema = dict.fromkeys(features, Rule("number")), self.fit.schema
        for column, name in zip(features, schema.names, strict=True):
            if name in schema.categories:
                rules[column] = Rule("level", known=schema.categories[name].values)
        return self.read({**others, **rules})

    def read(self, rules: Mapping[str, Rule]) -> Iterator[pd.DataFrame]:
        """One pass over just these columns."""
        options = self.options._replace(
            columns=list(rules),
            categorical=[name for name, rule in rules.items() if _has_spelled_levels(rule)],
            verbatim=[name for name, rule in rules.items() if rule.kind == "verbatim"],
        )
        return follow(self.raw, rules, options)


def _has_spelled_levels(rule: Rule) -> bool:
    """Text that the parser would take for a number or a truth, and so respell."""
    return any(isinstance(level, str) for level in rule.known or ())


def open_application(args: Namespace) -> Application:
    """Loads the model and opens the file. Training's markers of missing values still hold."""
    fit, remembered = load_with_metadata(args.model)
    if fit.settings.has_offset:
        raise ValueError("this model was trained with an offset, so apply it from Python")
    if args.missing:
        fit = replace(fit, schema=replace(fit.schema, missing=args.missing))
    options = reading_options(args)
    markers = (*options.missing_values, *remembered.get("missing_values", ()))
    options = options._replace(missing_values=markers)
    continental = remembered.get("decimal_comma", False)
    raw = open_raw(locate(args.file), options, whole=False, continental=continental)
    return Application(fit, remembered, raw, options, column_names(raw, options))
