"""Progress bars that leave the process as they found it."""

from threading import RLock

from tqdm import tqdm


class ProgressBar(tqdm):
    """A tqdm bar that starts no monitor thread, which would outlive the call."""

    monitor_interval = 0


# tqdm's default is a multiprocessing lock, whose creation fixes the start method.
ProgressBar.set_lock(RLock())
