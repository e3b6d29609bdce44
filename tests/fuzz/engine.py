"""What the fuzzers share."""

import resource
import sys
import warnings

MEMORY_CAP = 4 << 30


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def fuzz(check, *packages):
    """Call check(bytes) until libFuzzer's options on the command line say to stop. Coverage of `packages` guides it."""
    import atheris

    cap_memory()
    warnings.simplefilter("ignore")
    with atheris.instrument_imports(include=packages):
        check(b"")
    atheris.Setup([sys.argv[0], "-max_len=48", "-len_control=0", "-timeout=60", *sys.argv[1:]], check)
    atheris.Fuzz()


class Choices:
    """Decisions read from the fuzzer's bytes. Once those run out, each is the first option."""

    def __init__(self, data):
        self.data = list(data)[::-1]

    def __call__(self, options):
        number = self.data.pop() if self.data else 0
        if len(options) > 256:
            number += 256 * self(range(256))
        return options[number % len(options)]
