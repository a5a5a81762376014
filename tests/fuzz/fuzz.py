"""Runs the targets on damaged seeds, or hands one to atheris.

    PYTHONPATH=tests/support python tests/fuzz/fuzz.py source=50000 archive=25000 damaged=25000
    PYTHONPATH=tests/support python tests/fuzz/fuzz.py --atheris source -max_total_time=300

A case depends only on its target and its number, so `--first N source=1` repeats one. An `archive`,
a `checkpoint` or an `exported` program has one member changed and its checksums put right; a
`damaged` file of any of these kinds has wrong or missing bytes.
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
    if target in ("archive", "checkpoint", "exported", "damaged"):
        if target == "damaged":  # only a zip file has checksums
            every_kind = [*seeds.archives(every), *seeds.checkpoints(), *seeds.exporteds()]
            found = [seed for seed in every_kind if seed.is_zip]
        else:
            found = seeds.archives(every) if target == "archive" else getattr(seeds, f"{target}s")()
        # Large seeds come up less often, as they cost more.
        (seed,) = chooser.choices(found, [1 / max(len(each.content), 2000) for each in found])
        data, extra = seed.content, [seed if target == "damaged" else seed.inputs]
    else:
        data, extra = chooser.choice(getattr(seeds, f"{target}s")()), []
    for _ in range(chooser.choice([1, 1, 1, 2, 3])):
        data = getattr(mutations, target)(data, chooser)
    return data, lambda: getattr(targets, target)(data, *extra)


def _hang(*_):
    raise Hang


class Tally:
    """Counts outcomes under an alarm. Each fault is shown once, and the run goes on."""

    def __init__(self, keep):
        self.keep, self.outcomes, self.slowest = keep, collections.Counter(), (0.0, "")
        signal.signal(signal.SIGPROF, _hang)

    def add(self, target, number, data, attempt):
        start = time.process_time()
        try:
            try:
                # It rings again, since Python drops an exception that is raised in a finaliser.
                signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE, 0.1)
                outcome = attempt()
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, Hang) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            outcome = f"FAULT: {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if not self.outcomes[target, outcome]:
                print(f"{target} {number}: {outcome}: {str(error)[:200]!a}", flush=True)
                self._save(f"{target}-{number}", data, error)
        self.outcomes[target, outcome] += 1
        self.slowest = max(self.slowest, (time.process_time() - start, f"{target} {number}"))

    def _save(self, name, data, error):
        if self.keep:
            (self.keep / name).write_bytes(data)
            trace = "".join(traceback.format_exception(error))
            (self.keep / f"{name}.txt").write_text(trace, errors="backslashreplace")

    def report(self):
        """True if there was no fault."""
        for (target, outcome), count in sorted(self.outcomes.items()):
            print(f"{count:8,} {target}: {outcome}")
        print(f"slowest: {self.slowest[1]}, {self.slowest[0]:.2f} s")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"in all: {time.process_time():.0f} s of CPU, and {peak} MiB at the peak")
        return not any(outcome.startswith("FAULT") for _, outcome in self.outcomes)


def run(counts, first, tally):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for target, count in counts:
        for number in range(first, first + int(count)):
            tally.add(target, number, *case(target, number))
    return tally.report()


def guide(target, flags, tally):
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

    def attempt(data):
        tally.add(target, tally.outcomes.total(), data, lambda: getattr(targets, target)(data))

    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(getattr(seeds, f"{target}s")()):
            Path(folder, str(number)).write_bytes(getattr(seed, "content", seed))
        limits = [
            "-max_len=65536",
            f"-timeout={6 * SECONDS_A_CASE}",
            f"-rss_limit_mb={MEMORY >> 20}",
        ]
        arguments = [sys.argv[0], *limits, *flags, folder]
        atheris.Setup(arguments, attempt, custom_mutator=mutate)
        atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--atheris", choices=["source", "schema", "archive", "checkpoint", "exported"]
    )
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--keep", type=Path, help="a folder for the inputs of faults")
    options, rest = parser.parse_known_args()
    os.environ["XDG_CACHE_HOME"] = os.devnull  # every damaged archive would leave a file there
    if options.atheris:
        guide(options.atheris, rest, Tally(options.keep))
    sys.exit(not run([word.split("=") for word in rest], options.first, Tally(options.keep)))


if __name__ == "__main__":
    main()
