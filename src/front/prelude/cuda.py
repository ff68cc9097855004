"""`tl.extra.cuda`. Launches on a stream never overlap here, so there is no earlier grid to wait for."""


def gdc_wait():
    pass


def gdc_launch_dependents():
    pass
