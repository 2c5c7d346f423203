"""Run `mlpack.kde` for the benchmarks, in an interpreter for which mlpack has a build.

Reads pickled keyword arguments from stdin, and writes the pickled densities and seconds to stdout.
"""

import pickle
import sys
import time

import mlpack


def main():
    while sys.stdin.buffer.peek(1):
        arguments = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        densities = mlpack.kde(**arguments)["predictions"]
        pickle.dump((densities, time.perf_counter() - start), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
