"""`packaging.version`, by which files that are compiled without Python compare `triton.__version__`."""


def parse(version):
    parts = [int(part) for part in version.split(".")]
    return parts + (0,) * (4 - len(parts))


Version = parse
