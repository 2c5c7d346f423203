"""Store the missing sample pickles of the current format, with their outputs.

Run it with the oldest supported NumPy, whose pickles later versions read. The samples of a released
format never change; to renew those of an unreleased one, delete its directory first.
"""

import sys
from pathlib import Path

from pcakernel_fast._serialization import FORMAT

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "runtime"))
from stored_samples import SAMPLES, get_sample_path


def main() -> None:
    for name, sample in SAMPLES.items():
        path = get_sample_path(name, FORMAT)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(sample.serialize())


if __name__ == "__main__":
    main()
