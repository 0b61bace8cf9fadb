"""Benchmark classes for a project's own asv suite."""

from harness.history.suite import environment_suite, loss_suite

__all__ = ["environment_suite", "loss_suite"]
