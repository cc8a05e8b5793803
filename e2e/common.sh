# shellcheck shell=bash
# Shared by the test scripts: where things are, and how to report.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloaded programs live outside the clone, so that every clone shares them.
TOOLS=${HALFMQ_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/halfmq}
export PATH=$TOOLS/bin:$PATH
# shellcheck disable=SC2034 # The scripts that source this file use it.
IMAGE_TARGETS=(broker nameserver operator)

say() { echo "${0#"$ROOT"/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
docker_runs() { docker info &>/dev/null; }
can_use_apt() { ((EUID == 0)) && have apt-get; }

# on_exit FUNCTION
# Calls it however the script ends. A second signal, as make sends, does not cut it short.
on_exit() {
  # shellcheck disable=SC2064 # $1 is meant to be expanded now.
  trap "trap '' INT TERM; $1" EXIT
  trap 'exit 130' INT TERM
}

apt_get() { DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >/dev/null; }

apt_install() {
  say "installing $*"
  apt_get update
  apt_get install --no-install-recommends --no-upgrade "$@"
}

# conda_install DIR SPEC...
conda_install() {
  say "installing ${*:2} into $1"
  rm -rf "$1"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}
