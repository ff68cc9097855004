"""Cuts a failing kernel down, by steps that keep its accesses in bounds and its floats exact."""

import ast

from .program import Statement


def _variants(statement):
    """Lists of statements that may take its place, shortest first."""
    if statement.is_needed:
        return
    yield []
    if statement.text.startswith("if "):
        yield statement.body
        yield statement.otherwise
    if statement.text.startswith("for "):
        loop = ast.parse(f"{statement.text} pass").body[0]
        yield [Statement(f"{loop.target.id} = {ast.unparse(loop.iter.args[0])}"), *statement.body]
    if statement.simpler:
        yield [Statement(statement.simpler)]


def _shrink_block(block, still_fails):
    has_changed = False
    for at in reversed(range(len(block))):
        before, statement = block[:], block[at]
        for variant in _variants(statement):
            block[:] = before[:at] + variant + before[at + 1 :]
            if still_fails():
                has_changed = True
                break
        else:
            block[:] = before
            has_changed |= _shrink_block(statement.body, still_fails)
            has_changed |= _shrink_block(statement.otherwise, still_fails)
    return has_changed


def shrink(p, still_fails):
    while _shrink_block(p.body, still_fails):
        pass
