#!/bin/sh
# Creates .venv with $PYTHON, or else with the first Python found that is new enough.
set -eu

fail() {
    echo "$*" >&2
    exit 1
}

find_python() {
    for name in "$@"; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    fail "Python 3.15 or later is needed. Tried: $*. Name yours, as in: make PYTHON=/opt/bin/python"
}

if [ -n "${PYTHON:-}" ]; then
    python=$(find_python "$PYTHON")
else
    python=$(find_python python3 python3.15 python)
fi

# Debian and Ubuntu ship this part of the standard library separately.
if ! "$python" -c 'import ensurepip, venv' 2>/dev/null; then
    package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
    command -v apt-get >/dev/null || fail "Install the venv and ensurepip modules for $python."
    sudo=
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || fail "There is no sudo. As root, run: apt-get install $package"
        sudo=sudo
    fi
    echo "$python cannot create a virtual environment. Installing $package with apt-get."
    # One broken source makes the update fail, though the others are enough.
    $sudo apt-get update || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$package"
fi

"$python" -m venv .venv
