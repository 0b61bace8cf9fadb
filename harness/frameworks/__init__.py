"""Adapters for PyTorch and Paddle, each imported on first use."""

from functools import cache
from importlib import import_module

from harness.frameworks.base import Framework

NAMES = ("torch", "paddle")


@cache
def named(name: str, device: str) -> Framework:
    return import_module(f"harness.frameworks.{name}_adapter").Adapter(device)
