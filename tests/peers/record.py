"""Writes digests/ from the live libraries. It neither imports nor runs fp4lab."""

import argparse

import adapters
import digest_files
import torch
from cases import LIBRARIES, cases_of
from digest_files import SEED, digest


def digests_of(library):
    rows = {}
    for case in cases_of(library):
        arguments = case.arguments(SEED)
        parts = adapters.run(case, arguments)
        rows[str(case)] = {"input": digest(*arguments)} | {p: digest(parts[p]) for p in parts}
    return rows


def main():
    parser = argparse.ArgumentParser(prog="scripts/peer-digests")
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY")
    libraries = parser.parse_args().libraries or LIBRARIES
    if unknown := set(libraries) - set(LIBRARIES):
        parser.error(f"no library {min(unknown)}; there are {', '.join(LIBRARIES)}")
    for library in libraries:
        try:
            version = adapters.load(library).VERSION
        except ModuleNotFoundError as error:
            parser.error(f"{library}: {error}; install it, or name the other libraries")
        rows = digests_of(library)
        digest_files.write(library, version, torch.__version__, rows)
        print(f"{library} {version}: {len(rows)} cases")


if __name__ == "__main__":
    main()
