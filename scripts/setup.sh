# Sourced by the other scripts. `set_up EXTRAS` makes the virtual environment if need be, and enters it.
# PYTHON chooses the interpreter, and VENV the environment's folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "hloenv-gym needs Python 3.11 or later: install it, or set PYTHON to its path" >&2
  return 1
}

stamp_for() { echo "$1/installed-$2-$(cksum < "$root/pyproject.toml" | cut -d' ' -f1)"; }

set_up() {
  local venv=${VENV:-$root/.venv} python stamp
  if [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv "$venv"
  fi
  stamp=$(stamp_for "$venv" "$1")
  if [ ! -e "$stamp" ]; then
    echo "installing hloenv-gym into $venv" >&2
    "$venv/bin/pip" install --quiet --editable "$root${1:+[$1]}" >&2
    touch "$stamp"
  fi
  export PATH=$venv/bin:$PATH
}
