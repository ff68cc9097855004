"""A pytest plugin that runs one shard of the GPU's tests, and notes each outcome as it comes."""

import zlib
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--shard", type=int)
    parser.addoption("--shards", type=int)
    parser.addoption("--outcomes", type=Path)


class Shard:
    def __init__(self, options):
        self.options = options

    def holds(self, item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("device") == "cpu":
            return False
        return zlib.crc32(item.nodeid.encode()) % self.options.shards == self.options.shard

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(self.holds, items)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or report.failed:
            with self.options.outcomes.open("a") as file:
                print(report.outcome, report.nodeid, file=file)


def pytest_configure(config):
    config.pluginmanager.register(Shard(config.option))
