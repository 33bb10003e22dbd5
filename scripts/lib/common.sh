# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the root of the checkout.

set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.."
export HEADGATE_BUILD_DIR=${HEADGATE_BUILD_DIR:-$PWD/build}
export PYTHONDONTWRITEBYTECODE=1
PATH=$PATH:/usr/sbin:/sbin
# Tools that are no part of the checkout, and outlive it.
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/headgate

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$1" >&2
  exit "${2:-1}"
}

is_root() { [ "$(id -u)" = 0 ]; }

# Under sudo, what is written into the checkout should still belong to its owner.
as_owner() {
  local owner
  owner=$(stat -c %U .)
  if is_root && [ "$owner" = "${SUDO_USER:-}" ]; then
    runuser -u "$owner" -- "$@"
  else
    "$@"
  fi
}

# missing_packages LIST...: those of scripts/lib/packages-LIST.txt that are not installed.
missing_packages() {
  local list package
  for list in "$@"; do
    while read -r package; do
      # Debian 12 alone has a default Boost that is too old.
      grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release || package=${package/1.81-dev/-dev}
      # Node from elsewhere brings its own npm, and Debian's would displace it.
      [ "$package" = npm ] && command -v npm >/dev/null && continue
      [ "$package" = golang-go ] && command -v go >/dev/null && continue
      [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
        echo "$package"
    done <"scripts/lib/packages-$list.txt"
  done | sort -u
}

# install_packages LIST...: without root it only says what is missing.
install_packages() {
  local missing package
  command -v apt-get >/dev/null || return 0
  mapfile -t missing < <(missing_packages "$@")
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! is_root; then
    say "not root, so these stay missing: ${missing[*]}"
    return 0
  fi
  say "installing ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" \
    </dev/null >&2
  # Debian starts a server when it is installed, but the tests start their own.
  [ -d /run/systemd/system ] || return 0
  for package in "${missing[@]}"; do
    case $package in
    caddy | haproxy | nginx* | postgresql | prometheus | redis-server | redis-sentinel)
      systemctl disable --now "${package%-light}"
      ;;
    esac
  done
}

# Puts the programs of tests/requirements.txt on the PATH.
python_tools() {
  local venv=$cache_dir/venv
  if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
    say "installing the Python tools into $venv"
    /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt "$venv/requirements.txt"
  fi
  PATH=$venv/bin:$PATH
}

# node_tools FOLDER: installs what the folder's lock file names, unless that is done.
node_tools() {
  [ "$1/node_modules/.package-lock.json" -nt "$1/package-lock.json" ] ||
    as_owner npm ci --prefix "$1" --silent --no-audit --no-fund
}
