#!/usr/bin/env bash
# Installs the committed source outside the checkout, from a wheel and from a git URL, and runs the README's first
# command with each. PYTHON chooses the interpreter.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "git+file://$checkout"
for source in dist/*.whl "git+file://$checkout"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/surefoot train trpo CartPole-v1 --json
  venv/bin/pip uninstall --quiet --yes surefoot
done
