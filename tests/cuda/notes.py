"""Where a test keeps what is found out about its cards."""

from gpu_regress.backends.cuda import disk_cache


def keep_notes_in(folder, monkeypatch):
    """GPU_REGRESS_CACHE_DIR would move the CPU's kernels too, and each would be compiled again."""
    usual = disk_cache._path
    monkeypatch.setattr(disk_cache, "_path", lambda subject: folder / usual(subject).name)
