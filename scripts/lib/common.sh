# What every script starts with. Sourcing it moves to the repository's root.

set -euo pipefail

script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$PWD
jobs=${FP4LAB_JOBS:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}

note() {
  printf '== %s\n' "$*" >&2
}

fail() {
  printf '%s: %s\n' "${script#"$root"/}" "$*" >&2
  exit 2
}

has_command() {
  command -v "$1" >/dev/null
}

# A script's help is the comment at its top.
print_help() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$script"
}

# For the arguments that a script has no case of its own for.
help_or_fail() {
  [[ $1 == -h || $1 == --help ]] || fail "unknown argument '$1'; try --help"
  print_help
  exit 0
}

source scripts/lib/packages.sh
source scripts/lib/highway.sh
source scripts/lib/cmake.sh
source scripts/lib/python.sh
