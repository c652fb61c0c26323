#!/usr/bin/env bash
# Installs the real programs that checks, tests and benchmarks use.
#   programs.sh get NAME...           take each from PATH, else install it from conda-forge into .tools
#   programs.sh models NAME...        install each spaCy model from conda-forge into .tools/spacy
#   programs.sh pgvector              install a PostgreSQL that has it from conda-forge into .tools/pgvector
#   programs.sh debian NAME...        take each from PATH, else install Debian's package, as root or in CI
#   programs.sh unpack NAME...        take each from PATH, else unpack Debian's package, and libraries that it lacks, into .tools
#   programs.sh npm NAME FILE         install what this package.json pins into .tools/NAME
#   programs.sh with NAME COMMAND...  run the command if NAME is there
# A program that cannot be installed is reported and skipped. With CI=true that is a failure.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
PATH="$PATH:$tools/bin"

package_of() {
  case "$1" in
    opa) echo opa=1.17.0 ;;
    regal) echo regal=0.39.0 ;;
    redis-server) echo redis-server=8.8.0 ;;
    postgres) echo postgresql=18.6 ;;
    rabbitmq-server) echo rabbitmq-server=4.2.5 ;;
    helm) echo kubernetes-helm=4.2.0 ;;
    kube-apiserver) echo kubernetes-server=1.34.3 ;;
    etcd) echo etcd=3.4.16 ;;
    *) echo "$1" ;;
  esac
}

missing() {
  echo "$1 is missing, so what needs it is skipped. ${2:-Put it on PATH, or install micromamba}." >&2
  if [ "${CI:-}" = true ]; then
    echo "With CI=true, that is a failure." >&2
    exit 1
  fi
}

companions_of() {
  case "$1" in
    postgres) echo initdb ;;
    rabbitmq-server) echo erl epmd ;;
    prometheus) echo promtool ;;
  esac
}

install() {
  command -v micromamba >/dev/null || return 1
  echo "Installing $1 into .tools"
  rm -rf "${tools:?}/$1"
  micromamba create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge \
    "$(package_of "$1")" || return 1
  expose "$1" "$tools/$1/bin"
}

# Writes a launcher into .tools/bin. Takes the program's name, its folder, and optionally its libraries' folder.
expose() {
  test -x "$2/$1" || return 1
  mkdir -p "$tools/bin"
  local each libraries=${3:+$(printf 'env LD_LIBRARY_PATH=%q ' "$3")}
  for each in $(companions_of "$1") "$1"; do
    # A symlink would not do, because some programs find their own files from the path that they were called by.
    printf '#!/usr/bin/env bash\nexec %s%q "$@"\n' "$libraries" "$2/$each" >"$tools/bin/$each"
    chmod +x "$tools/bin/$each"
  done
}

# Installs only a spaCy model's files. The spaCy that reads them is in Presidio's environment.
install_model() {
  command -v micromamba >/dev/null || return 1
  echo "Installing $1 into .tools"
  rm -rf "${tools:?}/spacy/$1"
  micromamba create --quiet --yes --no-deps --prefix "$tools/spacy/$1" --override-channels \
    --channel conda-forge "spacy-model-$1=3.8.0"
}

# Installs pgvector with a PostgreSQL of its own, because an extension is built for one version.
install_pgvector() {
  command -v micromamba >/dev/null || return 1
  echo "Installing pgvector into .tools"
  rm -rf "${tools:?}/pgvector"
  micromamba create --quiet --yes --prefix "$tools/pgvector" --override-channels --channel conda-forge \
    "$(package_of postgres)" pgvector=0.8.1
}

# Runs apt-get as root. That changes the whole machine, so sudo is used only in CI.
apt_as_root() {
  command -v apt-get >/dev/null || return 1
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if [ "$(id -u)" != 0 ]; then
    [ "${CI:-}" = true ] || return 1
    apt=(sudo --non-interactive "${apt[@]}")
  fi
  "${apt[@]}" "$@"
}

install_from_debian() {
  echo "Installing $1 with apt-get"
  apt_as_root update && apt_as_root install --yes --no-install-recommends "$1" >/dev/null
}

# Lists the packages of the libraries that a program needs, and that this machine lacks.
libraries_missing_for() {
  apt-get --simulate --no-install-recommends install "$1" |
    awk '$1 == "Inst" && $2 ~ /^lib/ && !/\[all\]/ { print $2 }'
}

download_from_debian() {
  local libraries
  libraries=$(libraries_missing_for "$1") || return 1
  # shellcheck disable=SC2086 # One word for each package.
  apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" $libraries
}

# Unpacks a Debian package into .tools. Installing a server's package would also start it, on every interface.
unpack_from_debian() {
  command -v apt-get >/dev/null || return 1
  echo "Unpacking $1 into .tools"
  rm -rf "${tools:?}/$1"
  mkdir -p "$tools/$1"
  (
    cd "$tools/$1" || exit 1
    download_from_debian "$1" || { apt_as_root update && download_from_debian "$1"; } || exit 1
    for package in ./*.deb; do
      dpkg-deb --extract "$package" . && rm "$package" || exit 1
    done
  ) || return 1
  local libraries
  libraries=$(find "$tools/$1" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)
  expose "$1" "$tools/$1/usr/bin" "$libraries" || expose "$1" "$tools/$1/usr/sbin" "$libraries"
}

# The copy named `installed` is written last, so that a failed or outdated installation is made again.
install_from_npm() {
  command -v npm >/dev/null || return 1
  echo "Installing $1 into .tools"
  mkdir -p "$tools/$1"
  cp "$2" "$tools/$1/package.json"
  (cd "$tools/$1" && npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error) || return 1
  cp "$2" "$tools/$1/installed"
}

has_model() {
  test -n "$(find "$tools/spacy/$1" -name config.cfg 2>/dev/null)"
}

action=$1
shift
if [ "$action" = get ]; then
  for name in "$@"; do
    command -v "$name" >/dev/null || install "$name" || missing "$name"
  done
elif [ "$action" = models ]; then
  for name in "$@"; do
    has_model "$name" || install_model "$name" || missing "$name" "Unpack it in .tools/spacy/$name, or install micromamba"
  done
elif [ "$action" = pgvector ]; then
  test -x "$tools/pgvector/bin/postgres" || install_pgvector || missing pgvector "Install micromamba"
elif [ "$action" = debian ]; then
  for name in "$@"; do
    command -v "$name" >/dev/null || install_from_debian "$name" || missing "$name" "Put it on PATH"
  done
elif [ "$action" = unpack ]; then
  for name in "$@"; do
    command -v "$name" >/dev/null || unpack_from_debian "$name" || missing "$name" "Put it on PATH"
  done
elif [ "$action" = npm ]; then
  cmp -s "$2" "$tools/$1/installed" || install_from_npm "$1" "$2" || missing "$1" "Install Node.js 20.18 or later, with npm"
elif command -v "$1" >/dev/null; then
  exec "${@:2}"
else
  missing "$1"
fi
