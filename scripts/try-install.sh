#!/usr/bin/env bash
# Installs inferload as a user would, outside the checkout. It then runs a concurrency sweep and a shipped
# plan, and prints the sizes and the times.
#
#   try-install.sh wheel FILE    with pip, in a new virtual environment, without Rust or a package index
#   try-install.sh crate FILE    from the archive that `cargo package` creates
#   try-install.sh git URL
set -euo pipefail
kind=${1:?give wheel, crate or git}
source=${2:?give the file or the URL}
[ $# = 2 ] || { echo "give only one file or URL" >&2; exit 2; }
[ "$kind" = git ] || source=$(realpath "$source")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# timed NAME COMMAND...
timed() {
    local TIMEFORMAT="$1: %1R s"
    time "${@:2}"
}

case $kind in
wheel)
    "${PYTHON:-python3}" -m venv installed
    PATH=$folder/installed/bin:/usr/bin:/bin
    timed install pip install -q --no-index "$source"
    ;;
crate)
    tar -xzf "$source" --strip-components 1 --one-top-level=unpacked
    timed install cargo install -q --locked --root installed --path unpacked
    rm -r unpacked
    ;;
git) timed install cargo install -q --locked --root installed --git "$source" inferload ;;
*)
    echo "give wheel, crate or git, and not $kind" >&2
    exit 2
    ;;
esac

binary=installed/bin/inferload
timed sweep "$binary" run --sim -c 1,8,64,256 --slo ttft.p90=100ms,per-user.p90=100 -o sweep
timed "shipped plan" "$binary" run demo -o demo
[ "$kind" = git ] || stat -c "$kind: %s bytes" "$source"
stat -c "binary: %s bytes" "$binary"
