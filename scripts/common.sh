# shellcheck shell=bash disable=SC2034 # the scripts that source this use the variables
# Functions shared by the project's scripts. Sourcing this file changes to the project's root directory.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

cache_directory="${XDG_CACHE_HOME:-$HOME/.cache}/hopwise"
target_directory="${CARGO_TARGET_DIR:-$PWD/target}"
CARGO="${CARGO:-cargo}"

log_info() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# Builds the three programs with the dist profile, and prints their directory.
build_dist_programs() {
  "$CARGO" build --profile dist --locked --workspace --exclude hopwise-tests && echo "$target_directory/dist"
}

# ensure_venv DIRECTORY REQUIREMENTS...: brings a Python environment up to date with those files.
ensure_venv() {
  local directory=$1
  shift
  cat "$@" | cmp -s - "$directory/installed.txt" && return
  log_info "Installing Python packages into $directory"
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "this needs Python 3.11 or later as python3"
  python3 -m venv "$directory" || die "cannot make a Python environment; on Debian or Ubuntu, install python3-venv"
  "$directory/bin/pip" install --quiet --disable-pip-version-check "${@/#/--requirement=}" >&2 || return
  cat "$@" >"$directory/installed.txt"
}

# ensure_conda_program PROGRAM PACKAGE: prints the path of a program, from PATH or else from conda-forge.
ensure_conda_program() {
  local directory="$cache_directory/conda/$1" installer
  command -v "$1" && return
  if [[ ! -x $directory/bin/$1 ]]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
      die "$1 is missing; put it on PATH, or install micromamba so that it can be fetched"
    log_info "Installing $2 into $directory"
    "$installer" create --quiet --yes --prefix "$directory" --override-channels --channel conda-forge "$2" >&2 || return
  fi
  echo "$directory/bin/$1"
}

# apt_install PACKAGE...: installs those Debian packages that are missing.
apt_install() {
  local sudo=()
  dpkg --status "$@" >/dev/null 2>&1 && return
  command -v apt-get >/dev/null || die "install the equivalent of these Debian packages first: $*"
  [[ $EUID == 0 ]] || sudo=(sudo)
  log_info "Installing $*"
  "${sudo[@]}" apt-get -qq update >&2 &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >&2
}

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

# Prints the address of the Debian archive that this machine is set up to use.
get_debian_mirror() {
  # shellcheck disable=SC2016 # apt expands this
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian(\.list)?/?$' | sed -n 1p
}
