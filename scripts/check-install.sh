#!/bin/sh
# Installs the package in each way that users do, outside the checkout, and runs its demo with only Node, Pi, git, sh and the
# broker on PATH. Run it with "npm run check-install", which puts Node, Pi and the broker on PATH here.
# It first checks the client from a project of its own. "npm run check-install -- client" stops after that.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fail() { echo "check-install: $*" >&2; exit 1; }

# What "npm run" exports would point the installs below back at the checkout.
for name in $(env | sed -nE 's/^(npm_(package|lifecycle)_[A-Za-z0-9_]+|npm_config_(local_|global_)?prefix|INIT_CWD)=.*/\1/p'); do unset "$name"; done

mkdir "$work/path" "$work/home" "$work/repo"
for program in node pi nats-server git sh; do ln -s "$(command -v $program)" "$work/path/$program"; done

# A repository of the files as they are now, committed or not.
git ls-files --cached --others --exclude-standard | while read -r file; do [ ! -f "$file" ] || echo "$file"; done | tar -cf - -T - | tar -xf - -C "$work/repo"
git -C "$work/repo" init --quiet
git -C "$work/repo" add --all
git -C "$work/repo" -c user.name=check -c user.email=check@localhost commit --quiet --message "Snapshot"

tarball=$work/$(npm pack --silent --pack-destination "$work" | tail -n 1)
tar -xzf "$tarball" -C "$work"
publint --strict "$tarball" || fail "publint finds fault with the tarball"
[ -f "$work/package/LICENSE" ] || fail "the tarball has no licence"
! tar -tzf "$tarball" | grep -E 'node_modules|/test/|\.test\.' || fail "the tarball holds tests or dependencies"
! grep -rlF "$checkout" "$work/package" || fail "the tarball names the checkout's path"

check() {
  place=$work/$1 source=$2 program=$3
  shift 3
  echo "check-install: $source $*"
  mkdir "$place"
  cd "$place"
  npm install --prefix "$place" "$@" --no-audit --no-fund --loglevel=error "$source" >/dev/null
  [ -z "$(find "$place" -name pi-coding-agent)" ] || fail "Pi was installed with the package"
  env -i PATH="$work/path" HOME="$work/home" "$place/$program" demo >demo.log 2>&1 || { cat demo.log; fail "the demo failed"; }
}

check_client() {
  echo "check-install: the client"
  mkdir "$work/client"
  cd "$work/client"
  echo '{ "type": "module" }' >package.json
  npm install --no-audit --no-fund --loglevel=error "$tarball" >/dev/null
  cp "$checkout/test/client/outside-program.ts" program.ts
  awk '/^```/ { file = $0 == "```ts" ? "manual-" NR ".ts" : ""; next } file { print >file }' "$checkout/docs/client.md"

  # Without skipLibCheck, so that a declaration that names a package which is not installed fails too.
  node "$checkout/node_modules/typescript/bin/tsc" --strict --module nodenext --target es2022 --skipLibCheck false \
    --typeRoots "$checkout/node_modules/@types" --types node --outDir out program.ts manual-*.ts ||
    fail "the client's types are wrong, for its test program or for an example in the manual"
  env -i PATH="$work/path" HOME="$work/home" node out/program.js || fail "the client's test program failed"

  said=$(env -i PATH="$work/path" node --input-type=module --eval 'import "cotal-pi"' 2>&1) ||
    fail "importing cotal-pi without Cotal failed: $said"
  # Cotal's plugin contract has a host import us where its core is absent, and that must do nothing.
  [ -z "$said" ] || fail "importing cotal-pi without Cotal printed: $said"
  echo "check-install: the client passes"
}

check_client
[ "${1:-}" != client ] || exit 0

check tarball-project "$tarball" node_modules/.bin/cotal-pi
check tarball-global "$tarball" bin/cotal-pi --global
check git-project "git+file://$work/repo" node_modules/.bin/cotal-pi
check git-global "git+file://$work/repo" bin/cotal-pi --global
echo "check-install: the demo passes in all four"
