"""Runs the targets on damaged seeds, or hands one to atheris.

    PYTHONPATH=tests/support python tests/fuzz/fuzz.py source=50000 archive=50000 schema=10000
    PYTHONPATH=tests/support python tests/fuzz/fuzz.py --atheris source -max_total_time=300

A case depends only on its target and its number, so `--first N source=1` repeats one.
"""

import argparse
import collections
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

SECONDS_A_CASE = 10
MEMORY = 2 << 30


class Hang(BaseException):
    pass


def case(target, number, every=1):
    """The damaged bytes, and a function that tries them."""
    import fuzz_mutations as mutations
    import fuzz_seeds as seeds
    import fuzz_targets as targets

    chooser = random.Random(f"{target} {number}")
    if target == "archive":
        found = seeds.archives(every)  # the large ones come up less often, as they cost more
        (seed,) = chooser.choices(found, [1 / max(len(each.content), 2000) for each in found])
        data, extra = seed.content, [seed.inputs]
    else:
        data, extra = chooser.choice(getattr(seeds, f"{target}s")()), []
    for _ in range(chooser.choice([1, 1, 1, 2, 3])):
        data = getattr(mutations, target)(data, chooser)
    return data, lambda: getattr(targets, target)(data, *extra)


def _hang(*_):
    raise Hang


def _place(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def run(counts, first, keep):
    """Print a tally of outcomes, and the first case of each fault. True if there was none."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, _hang)
    tally, slowest = collections.Counter(), (0.0, "")
    for target, count in counts:
        for number in range(first, first + int(count)):
            data, attempt = case(target, number)
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE)
            try:
                outcome = attempt()
            except (Exception, Hang) as error:
                outcome = f"FAULT: {_place(error)}"
                if not tally[target, outcome]:
                    print(f"{target} {number}: {outcome}: {str(error)[:200]!r}", flush=True)
                    if keep:
                        (keep / f"{target}-{number}").write_bytes(data)
                        (keep / f"{target}-{number}.txt").write_text(ascii_trace(error))
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            tally[target, outcome] += 1
            slowest = max(slowest, (time.process_time() - start, f"{target} {number}"))
    for (target, outcome), count in sorted(tally.items()):
        print(f"{count:8,} {target}: {outcome}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"slowest: {slowest[1]}, {slowest[0]:.2f} s; in all {time.process_time():.0f} s of CPU")
    print(f"peak memory: {peak} MiB")
    return not any(outcome.startswith("FAULT") for _, outcome in tally)


def ascii_trace(error):
    return "".join(traceback.format_exception(error)).encode("ascii", "backslashreplace").decode()


def guide(target, flags):
    """Coverage chooses the inputs to go on from. Most mutations are ours, and some libFuzzer's."""
    import atheris

    with atheris.instrument_imports(include=["embervm"], enable_loader_override=False):
        import fuzz_mutations as mutations
        import fuzz_seeds as seeds
        import fuzz_targets as targets

        import embervm.frontend.syntax.parser  # noqa: F401

    def mutate(data, size, seed):
        chooser = random.Random(seed)
        if chooser.randrange(10) == 0:
            return atheris.Mutate(data, size)
        return getattr(mutations, target)(data, chooser)[:size]

    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(getattr(seeds, f"{target}s")()):
            Path(folder, str(number)).write_bytes(getattr(seed, "content", seed))
        limits = [
            "-max_len=65536",
            f"-timeout={6 * SECONDS_A_CASE}",
            f"-rss_limit_mb={MEMORY >> 20}",
        ]
        arguments = [sys.argv[0], *limits, *flags, folder]
        atheris.Setup(arguments, getattr(targets, target), custom_mutator=mutate)
        atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--atheris", choices=["source", "schema", "archive"])
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--keep", type=Path, help="a folder for the inputs of faults")
    options, rest = parser.parse_known_args()
    os.environ["XDG_CACHE_HOME"] = os.devnull  # every damaged archive would leave a file there
    if options.atheris:
        guide(options.atheris, rest)
    sys.exit(not run([word.split("=") for word in rest], options.first, options.keep))


if __name__ == "__main__":
    main()
