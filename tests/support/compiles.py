"""Telling whether a run had to compile."""

from contextlib import contextmanager
from unittest import mock

from armlite.optimizer.recipe import Recipe


@contextmanager
def no_compile():
    with mock.patch.object(Recipe, "compile", autospec=True, side_effect=Recipe.compile) as spy:
        yield
    assert not spy.called, f"{spy.call_count} segment(s) were compiled again"
