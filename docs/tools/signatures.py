"""Signatures as they would be written by hand, and not as `inspect` prints them."""

import dataclasses
import importlib
import re

import griffe


class AsWritten(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        func.returns = _short(func.returns)
        for parameter in func.parameters:
            parameter.annotation = _short(parameter.annotation)

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        real = getattr(importlib.import_module(cls.module.path), cls.name, object)
        for field in dataclasses.fields(real) if dataclasses.is_dataclass(real) else ():
            if field.default_factory is not dataclasses.MISSING:
                default = re.sub(r"np\.float64\((.*?)\)", r"\1", repr(field.default_factory()))
                cls.parameters[field.name].default = default


def _short(annotation: str | griffe.Expr | None) -> str | None:
    text = str(annotation.modernize()) if isinstance(annotation, griffe.Expr) else annotation
    return text and re.sub(r"(?:\w+\.)+(?=\w)", "", text).replace("NoneType", "None")
