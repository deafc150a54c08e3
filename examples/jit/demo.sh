#!/bin/sh
# Runs the JIT, whose absolute path is the argument, on a new store. Fails if a step does not print what it should.
set -eu
jit=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export KILN_STORE="$scratch/store"
unset KILN_REMOTE KILN_MODE CPATH

# step TITLE CHECKOUT LINE...: starts one process for each line that is expected.
step() {
  title=$1 checkout=$2
  shift 2
  output=$(for _ in "$@"; do "$jit" "$checkout" & done | sort)
  printf '%s\n' "$title" "$output" | sed '2,$s/^/  /'
  [ "$output" = "$(printf '%s\n' "$@")" ] || { printf '%s\n' "Expected:" "$@" >&2 && exit 1; }
}

mkdir -p main/include
echo '#define TILE 8' >main/include/tile.h
step "Four processes need one kernel:" main \
  "100 pads to 104: compiled" "100 pads to 104: loaded" "100 pads to 104: loaded" "100 pads to 104: loaded"

echo '#define TILE 16' >main/include/tile.h
step "A header is edited:" main "100 pads to 112: compiled, because include/tile.h changed"

echo '#define TILE 8' >main/include/tile.h
step "The edit is undone:" main "100 pads to 104: loaded"

other='a $copy; of "main"'
cp -R main "$other"
step "Another checkout has the same header:" "$other" "100 pads to 104: loaded"

mkdir "$other/tuned"
echo '#define TILE 64' >"$other/tuned/tile.h"
step "A new header there shadows it:" "$other" "100 pads to 128: compiled, because tuned/tile.h appeared"

export CPATH="$scratch/vendor"
step "CPATH is set:" main "100 pads to 104: compiled, because CPATH changed"
