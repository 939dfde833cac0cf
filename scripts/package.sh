#!/usr/bin/env bash
# Packs a built binary with its completions, schemas, plans and manual, as dist/inferload-VERSION-ARCH-linux.tar.gz.
# It fails if the binary needs any library other than glibc, or a glibc newer than GLIBC.
#
#   package.sh BINARY GLIBC
set -euo pipefail
binary=$(realpath "${1:?give the binary}")
oldest=${2:?give the oldest glibc that it must run on, such as 2.28}
cd "$(dirname "$0")/.."

others=$(readelf -d "$binary" | grep NEEDED | grep -Ev '\[(lib(c|m|dl|rt|pthread)\.so|ld-linux)' || true)
[ -z "$others" ] || { echo "the binary needs more than glibc: $others" >&2; exit 1; }
needed=$( (readelf -V "$binary" | grep -Po 'Name: GLIBC_\K[0-9.]+(?= +Flags: none)'; echo "$oldest") | sort -V | tail -n 1)
[ "$needed" = "$oldest" ] || { echo "the binary needs glibc $needed" >&2; exit 1; }

name=$("$binary" --version | tr ' ' -)-$(uname -m)-linux
folder=dist/$name
rm -rf "$folder"
mkdir -p "$folder/completions"
cp -R "$binary" README.md LICENSE deploy docs workloads "$folder"
for kind in results plan; do "$binary" schema "$kind" >"$folder/$kind.schema.json"; done
"$binary" completions bash >"$folder/completions/inferload.bash"
"$binary" completions zsh >"$folder/completions/_inferload"
"$binary" completions fish >"$folder/completions/inferload.fish"
cd dist
tar -czf "$name.tar.gz" "$name"
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"
