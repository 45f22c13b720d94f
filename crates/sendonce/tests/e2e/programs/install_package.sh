#!/usr/bin/env bash
# Installs one package of ./packages into a folder here, as a user would. No registry is asked: the dependencies come
# from scripts/install-tools, and the installer still checks them against what the package declares.
set -euo pipefail
root=$(cd "$(dirname "$0")/../../../../.." && pwd)

case $1 in
  wheel)
    tools=$("$root/scripts/install-tools" python)
    "$tools/bin/python" -m venv --without-pip wheel
    own=(wheel/lib/python*/site-packages)
    echo "$tools"/lib/python*/site-packages >"${own[0]}/tools.pth"
    wheel/bin/python -m pip install --isolated --quiet --no-index --disable-pip-version-check packages/*.whl
    [[ -f ${own[0]}/sendonce/py.typed ]]
    ;;
  npm)
    tools=$("$root/scripts/install-tools" node)/node_modules
    mkdir -p npm/node_modules
    cd npm
    echo '{ "type": "module" }' >package.json
    cp -R "$tools"/{abitype,standardwebhooks} node_modules
    npm install --offline --cache cache --no-audit --no-fund --no-update-notifier --loglevel=error ../packages/*.tgz
    cp "$root/examples/first_write.ts" .
    "$tools/.bin/tsc" --strict --skipLibCheck --target es2022 --lib es2022 --module nodenext \
      --types node --typeRoots "$tools/@types" first_write.ts
    ;;
  deb)
    dpkg-deb -x packages/*.deb deb
    program=$(sed -n 's/^ExecStart=\([^ ]*\) serve .*/\1/p' deb/usr/lib/systemd/system/sendonce.service)
    [[ -f deb$program && -x deb$program ]]
    ;;
  *) exit 2 ;;
esac
