#!/bin/sh
# Gets what a checkout lacks into .tools/, without root, then installs and builds. Running it again does only what
# is still needed. Any arguments are then run as a command, with those tools on PATH.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools/bin"
PATH=$tools/bin:$tools/node/bin:$PATH
export PATH

say() { echo "setup: $*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }
fail() { say "$*"; exit 1; }

node_is_recent() {
  has node && node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 22 || (a === 22 && b >= 19) ? 0 : 1)'
}

get_node() {
  for conda in micromamba mamba conda; do
    has $conda || continue
    say "getting Node from conda-forge"
    rm -rf "$tools/node"
    $conda create --quiet --yes --prefix "$tools/node" --override-channels --channel conda-forge 'nodejs>=22.19,<25' >&2 && hash -r && return
  done
}

# Installing Debian's package would also start an open broker as a service, so it is only unpacked.
unpack_debian_broker() {
  say "unpacking Debian's nats-server"
  rm -rf "$tools/nats"
  mkdir -p "$tools/nats/lists/partial" "$tools/nats/cache"
  (
    cd "$tools/nats"
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update || say "some package lists could not be read"
    apt-get "$@" download nats-server && dpkg -x nats-server_*.deb . && rm -rf lists cache ./*.deb
  ) >&2 && ln -sf ../nats/usr/sbin/nats-server "$tools/bin/nats-server"
}

get_broker() {
  if [ -x /usr/sbin/nats-server ]; then ln -sf /usr/sbin/nats-server "$tools/bin/nats-server"
  elif has apt-get && has dpkg; then unpack_debian_broker
  elif has brew; then brew install nats-server >&2
  fi
}

node_is_recent || get_node || true
node_is_recent || fail "Node 22.19 or newer is needed. Install it from nodejs.org, or install micromamba and run this again."
has nats-server || get_broker || true
has nats-server || fail "nats-server is needed. Put it on PATH: \"brew install nats-server\", or a release from github.com/nats-io/nats-server."

if ! cmp -s package-lock.json node_modules/.installed-lock; then
  say "installing packages"
  npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2
  cp package-lock.json node_modules/.installed-lock
fi
ln -sf ../../node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js "$tools/bin/pi"
ln -sf ../../bin/run.js "$tools/bin/cotal-pi"

# The standalone file is the last that the build writes. Folders are compared too, which catches a deleted file.
if [ ! -f dist/standalone.js ] || [ -n "$(find src commands scripts package-lock.json -newer dist/standalone.js)" ]; then
  say "building"
  node scripts/build.js
fi

PATH=$PATH:$PWD/node_modules/.bin
[ $# -eq 0 ] || exec "$@"
say "ready. For a shell with cotal-pi, Pi and the broker on PATH, run: sh scripts/setup.sh \"\$SHELL\""
