#!/bin/sh
# Gets what a checkout lacks into .tools/, without root, then installs and builds. Running it again does only what
# is still needed. Any arguments are then run as a command, with those tools on PATH. Options before them get
# what only some tests need, in this order: --browser, --sandbox, --current-broker and --model.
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

# Takes a folder of .tools/ and a package.
from_conda_forge() {
  for conda in micromamba mamba conda; do
    has $conda || continue
    say "getting $1 from conda-forge"
    rm -rf "${tools:?}/$1"
    $conda create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "$2" >&2 && hash -r && return
  done
  return 1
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

# Debian's own entry among apt's sources, as opposed to its security updates and to other vendors.
debian_mirror() {
  release=$(. /etc/os-release && [ "$ID" = debian ] && echo "${VERSION_CODENAME:-}") || return 1
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v release="$release" '$1 == release || $1 ~ /^(stable|testing|unstable|sid)$/ { print $2; exit }' | grep .
}

# Debian unstable has the current nats-server. Its lists are kept apart from the system's, and apt checks their signature.
unpack_current_broker() {
  mirror=$(debian_mirror) || return 1
  say "unpacking the nats-server of Debian unstable"
  root=$tools/nats-current
  rm -rf "$root"
  mkdir -p "$root/lists/partial" "$root/cache" "$root/parts" "$root/bin"
  (
    cd "$root"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >sources.list
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)" \
      -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/parts"
    apt-get "$@" update && apt-get "$@" download nats-server/unstable && dpkg -x nats-server_*.deb package || exit 1
    binary=$(find package -type f -path '*bin/nats-server')
    "$binary" --version && mv "$binary" bin/ && rm -rf lists cache parts package sources.list ./*.deb
  ) >&2
}

has_browser() { [ -n "${CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome; }

# Unpacks Debian's Chromium, a font, and those of their libraries that this machine lacks.
unpack_debian_browser() {
  say "unpacking Debian's chromium"
  rm -rf "$tools/browser"
  mkdir -p "$tools/browser/lists/partial" "$tools/browser/cache/archives/partial"
  (
    cd "$tools/browser"
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1
    apt-get "$@" update || say "some package lists could not be read"
    apt-get "$@" install --download-only --no-install-recommends chromium fonts-dejavu-core || exit 1
    for package in cache/archives/*.deb; do dpkg -x "$package" . || exit 1; done
    rm -rf lists cache
  ) >&2 || return 1
  echo '<fontconfig><dir>/usr/share/fonts</dir><dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir>
<alias><family>system-ui</family><prefer><family>DejaVu Sans</family></prefer></alias></fontconfig>' >"$tools/browser/fonts.conf"
  cat >"$tools/bin/chromium" <<'SCRIPT'
#!/bin/sh
root=$(cd "$(dirname "$0")/../browser" && pwd)
for folder in "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-* "$root"/usr/lib/*-linux-*/pulseaudio; do libraries=${libraries:+$libraries:}$folder; done
LD_LIBRARY_PATH=$libraries FONTCONFIG_FILE=$root/fonts.conf exec "$root/usr/lib/chromium/chromium" "$@"
SCRIPT
  chmod +x "$tools/bin/chromium"
}

has_sandbox() { has bwrap && has socat && has rg && { has fd || has fdfind; }; }

# Unpacks what the tests of the sandbox need, with those of their libraries that this machine lacks.
unpack_debian_sandbox() {
  say "unpacking Debian's bubblewrap, socat, ripgrep and fd"
  root=$tools/sandbox
  rm -rf "$root"
  mkdir -p "$root/lists/partial" "$root/cache/archives/partial"
  (
    cd "$root"
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1
    apt-get "$@" update || say "some package lists could not be read"
    apt-get "$@" install --download-only --reinstall --no-install-recommends bubblewrap socat ripgrep fd-find || exit 1
    for package in cache/archives/*.deb; do dpkg -x "$package" . || exit 1; done
    rm -rf lists cache
  ) >&2 || return 1
  libraries=$root/lib/$(uname -m)-linux-gnu:$root/usr/lib/$(uname -m)-linux-gnu
  for program in bwrap socat rg fdfind; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$root/usr/bin/$program" >"$tools/bin/$program"
    chmod +x "$tools/bin/$program"
  done
}

has_llama() { has llama-server && has llama-quantize; }

get_llama() {
  from_conda_forge llama 'llama.cpp>=9222=cpu*' &&
    ln -sf ../llama/bin/llama-server ../llama/bin/llama-quantize "$tools/bin/"
}

# The smallest chat model that was seen to call a tool. Its makers' own weights are converted, and checked by their hash.
model=SmolLM2-135M-Instruct
model_hash=5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c

get_model() {
  say "getting $model from Hugging Face"
  parts=$tools/model-parts
  mkdir -p "$parts" "$tools/models"
  for file in config.json tokenizer.json model.safetensors; do
    curl --fail --silent --show-error --location --retry 3 --output "$parts/$file" \
      "${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/$model/resolve/main/$file" || return 1
  done
  echo "$model_hash  $parts/model.safetensors" | sha256sum --check --quiet >&2 &&
    node test/model/gguf.ts "$parts" "$parts/whole.gguf" &&
    llama-quantize "$parts/whole.gguf" "$parts/small.gguf" q8_0 >"$parts/quantize.log" 2>&1 &&
    mv "$parts/small.gguf" "$tools/models/$model.gguf" && rm -rf "$parts"
}

node_is_recent || from_conda_forge node 'nodejs>=22.19,<25' || true
node_is_recent || fail "Node 22.19 or newer is needed. Install it from nodejs.org, or install micromamba and run this again."
has nats-server || get_broker || true
has nats-server || fail "nats-server is needed. Put it on PATH: \"brew install nats-server\", or a release from github.com/nats-io/nats-server."

if [ "${1:-}" = --browser ]; then
  shift
  has_browser || { has apt-get && has dpkg && unpack_debian_browser; } ||
    say "the tests of the report's page need Chromium. Put it on PATH, or name it in CHROMIUM."
fi

if [ "${1:-}" = --sandbox ]; then
  shift
  has_sandbox || { has apt-get && has dpkg && unpack_debian_sandbox; } ||
    say "the tests of the sandbox need Linux with bubblewrap, socat, ripgrep and fd. Put them on PATH."
fi

if [ "${1:-}" = --current-broker ]; then
  shift
  [ -x "$tools/nats-current/bin/nats-server" ] || { has apt-get && has dpkg && unpack_current_broker; } ||
    say "some tests need nats-server 2.15 or newer. Put it at $tools/nats-current/bin/nats-server."
fi

if [ "${1:-}" = --model ]; then
  shift
  has_llama || get_llama || fail "llama.cpp is needed. Put llama-server and llama-quantize on PATH, or install micromamba and run this again."
  [ -f "$tools/models/$model.gguf" ] || get_model || fail "$model could not be fetched and converted. What there is of it is in $parts."
fi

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
