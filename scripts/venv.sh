# Sourced by the other scripts: enters the checkout, and sets up .venv if it is missing or stale.
# ensure_venv takes the extras to install, such as "plot,sklearn".
cd "$(dirname "${BASH_SOURCE[0]}")/.."

ensure_venv() {
  local stamp=".venv/installed-$1"
  [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
  if ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing jaxlr[$1] into .venv" >&2
    .venv/bin/python -m pip install --quiet --editable ".[$1]"
    cp pyproject.toml "$stamp"
  fi
  export PATH="$PWD/.venv/bin:$PATH"
}
