"""From a command's settings to its source."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from gpu_regress.cli.job import Settings
from gpu_regress.execution.files import FileSource
from gpu_regress.execution.resources import Resources


def resources_of(settings: Settings) -> Resources:
    return Resources.checked(settings.backend, settings.threads, settings.memory, settings.temp_dir)


@contextmanager
def placed(source: FileSource, settings: Settings) -> Iterator[FileSource]:
    """The source, on the threads or the cluster that the settings name."""
    source, before = source.using(resources_of(settings)), pa.cpu_count()
    pa.set_cpu_count(source.resources.host.threads)
    try:
        if settings.scheduler is None:
            yield source
        else:
            from gpu_regress.execution.cluster.files import connected

            with connected(source, settings.scheduler) as remote:
                yield remote
    finally:
        pa.set_cpu_count(before)
