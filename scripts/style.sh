#!/usr/bin/env bash
# Formats or lints every file that git tracks or would add. Run it through `make format` or `make lint`, which put the
# pinned tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}

# cbindgen decides the layout of the generated header.
mapfile -t c_family < <(sources '*.c' '*.h' '*.cc' '*.cpp' '*.hpp' ':!*/kilncache.h')
mapfile -t python < <(sources '*.py' '*.pyi')
ruff_format=(ruff format --quiet)
ruff_check=(ruff check --quiet)

format() {
  cargo fmt --all
  clang-format -i "${c_family[@]}"
  "${ruff_check[@]}" --fix-only "${python[@]}"
  "${ruff_format[@]}" "${python[@]}"
}

# Each source of the compile database once, however many targets build it, and without generated ones.
tidy() {
  local build=$1 jobs=$2
  mkdir -p "$build/tidy"
  python scripts/tidy_database.py "$build/compile_commands.json" "$build/tidy/compile_commands.json" "${c_family[@]}" |
    xargs -d '\n' -n 1 -P "$jobs" clang-tidy --quiet -p "$build/tidy" --extra-arg=-Wno-unknown-warning-option
}

# Runs every linter, so that one run shows all there is to fix.
check() {
  local failed=()
  cargo fmt --all --check || failed+=(rustfmt)
  cargo clippy --locked --all-targets -- -D warnings || failed+=(clippy)
  cargo clippy --locked --features posix -- -D warnings || failed+=(clippy-posix)
  python scripts/layers.py src python/kilncache || failed+=(layers)
  clang-format --dry-run --Werror "${c_family[@]}" || failed+=(clang-format)
  tidy "$1" "$2" || failed+=(clang-tidy)
  tidy "$1-python" "$2" || failed+=(clang-tidy-python)
  "${ruff_format[@]}" --diff "${python[@]}" || failed+=(ruff-format)
  "${ruff_check[@]}" "${python[@]}" || failed+=(ruff)
  mypy --strict --package kilncache --module _kilncache_hook || failed+=(mypy)
  if ((${#failed[@]})); then
    echo "Failed: ${failed[*]}. \`make format\` fixes the formatting." >&2
    return 1
  fi
}

case "${1-}:$#" in
  format:1) format ;;
  check:3) check "$2" "$3" ;;
  *) echo "usage: $0 format | check BUILD_FOLDER JOBS" >&2 && exit 2 ;;
esac
