"""Submits a function that gives this script's helpers to a pool, with each of multiprocessing's start methods."""

import functools
import multiprocessing
from dataclasses import dataclass

import hpckit

offset = 0


@dataclass
class Square:
    value: int


def doubled(function):
    return functools.wraps(function)(lambda number: 2 * function(number))


def set_offset(value):
    global offset
    offset = value


@functools.cache
def main(number):
    return Square(number * number + offset)


@doubled
def negate(number):
    return -number


def work(given):
    results = {}
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1, set_offset, [100]) as pool:
            squares = pool.map(main, [2, 3])
            results[method] = [squares == [Square(104), Square(109)], *pool.map(given, [4])]
    return results


if __name__ == "__main__":
    print(hpckit.submit(work, args=[negate], site="local").results())
