"""Programs whose loops have a native form, each with the arguments to try."""

import math

PROGRAMS = []


def tried_on(*calls):
    def record(function):
        PROGRAMS.append((function, calls))
        return function

    return record


@tried_on((1, 60), (5, 5))
def nested_while(start: int, stop: int) -> tuple[int, int]:
    best, where = 0, -1
    for seed in range(start, stop):
        n, steps = seed, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > best:
            best, where = steps, seed
    return best, where


@tried_on((0, 10, 3), (10, 0, -3), (3, 3, 1), (0, 5, 0), (-(2**63), 2**63 - 1, 2**62))
def ranges(start: int, stop: int, step: int) -> list[int]:
    seen: list[int] = []
    for _ in range(2):
        for i in range(start, stop, step):
            seen.append(i)
    return seen


@tried_on((90,))
def wrapping(n: int) -> int:
    state = 12345
    while n > 0:
        state = state * 6364136223846793005 + 1442695040888963407
        state ^= state >> 7
        n -= 1
    return state


@tried_on((30,), (2,))
def jumps(n: int) -> int:
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        for j in range(i):
            if j * j > i:
                break
            total += j
        else:
            total += 100
        if total > 150:
            break
    return total


@tried_on(([3, 9, 4, 8], 12), ([1, 2], 9), ([5, -1], 9))
def early_exits(items: list[int], wanted: int) -> tuple[int, str]:
    for i, a in enumerate(items):
        if a < 0:
            raise ValueError(f"item {i} is {a}")
        for b in items[i + 1 :]:
            if a + b == wanted:
                return i, f"{a} + {b}"
    return -1, "none"


@tried_on((10,))
def only_returns(n: int) -> float:
    x = 1.0
    while True:
        x *= 1.5
        if x > n:
            return x


def smallest_factor(n: int) -> tuple[int, bool]:
    assert n != 49, "a square"
    for factor in range(2, n):
        if n % factor == 0:
            return factor, False
    return n, True


@tried_on((40,), (60,))
def calls(n: int) -> list[int]:
    primes: list[int] = []
    for i in range(2, n):
        factor, is_prime = smallest_factor(i)
        if is_prime:
            primes.append(factor)
    return primes


@tried_on((50,))
def sieve(n: int) -> list[bool]:
    prime = [True] * n
    for i in range(2, n):
        if prime[i]:
            for j in range(i * i, n, i):
                prime[j] = False
    return prime


@tried_on(([[1.0, 2.0], [3.0, 4.5]], 3), ([[1.0], []], 1))
def matrix_power(a: list[list[float]], n: int) -> list[list[float]]:
    power = a
    for _ in range(n):
        size = len(a)
        power = [
            [sum([row[k] * a[k][j] for k in range(size)]) for j in range(size)] for row in power
        ]
    return power


@tried_on((4,))
def aliases(n: int) -> tuple[list[int], list[list[int]], bool, bool]:
    row = [0] * n
    rows, other = [row, row, [7] * n], row
    dropped = rows[2]
    for i in range(n):
        rows[i % 2][i] += i + 1
        other.append(row[i])
        if len(rows) == 3:
            rows.pop().append(5)
    for _ in range(2):
        other = rows[0]
    return row + dropped, rows, rows[0] is rows[1], other is row


@tried_on((3,))
def new_aliases(n: int) -> list[list[int]]:
    rows: list[list[int]] = []
    for i in range(n):
        rows += [[i]] * 2
    rows[0].append(9)
    return rows


@tried_on(([1, 2, 3],))
def growing_while_iterated(items: list[int]) -> list[int]:
    for item in items:
        if item < 20:
            items.append(item * 3)
    for _ in range(2):
        for item in reversed(items):
            if item > 30:
                items.pop()
                items.pop()
    return items


@tried_on(([1, 2, 3, 4],))
def growing_while_reversed(items: list[int]) -> list[int]:
    for i, item in enumerate(reversed(items)):
        items.append(item * 10 + i)
    return items


@tried_on(([4, 1, 3], [0.5, -2.0]), ([], [1.0]), ([1, 2], []))
def list_methods(ints: list[int], floats: list[float]) -> tuple[list[int], list[float]]:
    for i in range(-7, 7):
        ints.insert(i, i)
        ints.extend(ints[:2])
        ints.reverse()
        del ints[i % 3]
        copy = ints.copy()
        copy[-1] += int(i in ints) + ints.count(i) + max(ints) - min(ints) + sum(ints) % 7
        flags = [copy == ints, copy != ints, any(ints), all(ints), bool(floats)]
        ints = (copy + [sum(flags)] + list(range(i % 3)) + (i % 3 - 1) * [8])[-9:]
        a, b = floats
        floats = [max(floats) * a / 4, min(floats) + b]
        copy.clear()
    return ints, floats


@tried_on(([0, 1, 2, 3, 4], 1), ([0, 1, 2, 3, 4], -2), ([], 3), ([1], 0))
def slices(items: list[int], step: int) -> list[list[int]]:
    cuts: list[list[int]] = []
    for start in range(-7, 8):
        cuts += [items[start::step], items[:start:step], items[::step]]
        for stop in range(-7, 8):
            cuts.append(items[start:stop:step])
    return cuts


@tried_on(([1, 2, 3], [0.5, 1.5], [True, False, True]))
def zipped(a: list[int], b: list[float], c: list[bool]) -> float:
    total = 0.0
    for i, (x, y, z) in enumerate(zip(a, b, c), 10):
        total += i * x * y if z else math.sqrt(y)
    return total


@tried_on(*[([1, 2, 3], index) for index in (2, 3, -3, -4, -(2**63))])
def bounds(items: list[int], index: int) -> int:
    for i in range(3):
        items[index - i] = items[index] + 1
    return items[0]


def invert(items: list[int]) -> None:
    for i in range(len(items)):
        items[i] = 100 // items[i]


@tried_on(([5, 4, 0, 2],))
def writes_before_an_error(items: list[int]) -> list[int]:
    try:
        invert(items)
    except ZeroDivisionError:
        items.append(-1)
    return items


@tried_on((2**62,), (-1,))
def too_large(n: int) -> int:
    total = 0
    for i in range(3):
        total += len([i] * n)
    return total


@tried_on((400,))
def survives_collections(n: int) -> int:
    kept: list[list[int]] = []
    previous = [1]
    for i in range(n):
        early = [i, i + 1]
        for j in range(3):
            garbage = [j] * 500
            previous = [previous[0] + garbage[-1] + early[1]]
        if i % 7 == 0:
            kept.append(early)
    return previous[0] + sum([sum(row) for row in kept])


@tried_on((5,), (0,))
def first_assigned_inside(n: int) -> list[int]:
    while True:
        last = [n, n]
        n -= 1
        if n < 0:
            break
    return last


@tried_on((["a", "bc"], 9))
def inside_a_loop_on_text(words: list[str], n: int) -> str:
    text = ""
    for word in words:
        total = 0
        for i in range(n):
            total += i * n
        text += word + str(total)
    return text
