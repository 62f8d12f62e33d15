// A person's machine: this machine's tools and registries, a private registry, and a login in every file that can hold one.
import { once } from "node:events";
import { appendFileSync, mkdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { homedir } from "node:os";
import { dirname, join, relative } from "node:path";
import { connect } from "cotal-pi/client";
import { execa } from "execa";
import { TestRunner } from "vitest";
import which from "which";
import { isFolder } from "../../src/base/files.ts";
import { isBuildVariable, packageManagers, readSettings } from "../../src/config/package-managers.ts";
import { requires } from "../support/requirements.ts";
import type { World } from "../support/world.ts";
import { workshop } from "../tasks/workshop.ts";

export const SECRET = "s3cr3t-of-the-person";

const NETWORK = /^(?:(?:HTTPS?|NO)_PROXY|NODE_EXTRA_CA_CERTS|SSL_CERT_(?:FILE|DIR))$/i;
const OWN_FILES = /^(?:CARGO_HOME|GOENV|\w+_CONFIG_FILE|npm_config_userconfig)$/i;
const LOGINS = {
  ".netrc": `machine private.example login me password ${SECRET}\n`,
  ".npmrc": `//private.example/:_authToken=${SECRET}\n`,
  ".cargo/credentials.toml": `[registry]\ntoken = "${SECRET}"\n`,
  ".config/pypoetry/auth.toml": `[pypi-token]\npypi = "${SECRET}"\n`,
};

export type Person = Awaited<ReturnType<typeof personWith>>;

/** Skips the running test unless the machine has these programs and the sandbox. */
export async function personWith(programs: string[], files: Record<string, string>) {
  requires("sandbox");
  const missing = programs.filter((program) => !which.sync(program, { nothrow: true }));
  skipIf(missing.length > 0, `It needs ${missing.join(" and ")} on PATH.`);
  const shop = await workshop(files);
  const { world } = shop;
  const configure = (name: string, text: string) => {
    mkdirSync(dirname(join(world.dir, name)), { recursive: true });
    appendFileSync(join(world.dir, name), text);
  };
  for (const [name, value = ""] of Object.entries(process.env))
    if (NETWORK.test(name) || (isBuildVariable(name) && !OWN_FILES.test(name))) world.env[name] = value;
  world.env.PATH = `${world.bin}:${process.env.PATH}`;
  world.env.RUSTUP_HOME ??= join(homedir(), ".rustup");
  // For root, Yarn would otherwise use a cache outside the home.
  world.env.XDG_CACHE_HOME = join(world.dir, ".cache");
  // Java does not go by HOME.
  world.env.MAVEN_OPTS = `${world.env.MAVEN_OPTS ?? ""} -Duser.home=${world.dir}`.trim();
  for (const [path, shown] of packageManagers({ HOME: homedir() }).flatMap(({ settings }) => settings)) {
    const text = path.startsWith(homedir()) ? readSettings(path) : undefined;
    if (text) configure(relative(homedir(), path), `${shown(text)}\n`);
  }
  for (const [name, text] of Object.entries(LOGINS)) configure(name, text);
  configure(".gitconfig", "[user]\nname = Person\nemail = person@example.com\n");
  const shell = async (command: string, cwd = world.cwd) =>
    (await execa("sh", ["-ec", command], { cwd, env: world.env, extendEnv: false, stdin: "ignore" })).stdout;
  const client = await connect({ env: world.env, cwd: world.cwd });
  return { ...shop, client, configure, shell, registry: await serve(world) };
}

function skipIf(isUnfit: boolean, reason: string) {
  TestRunner.getCurrentTest()!.context.skip(isUnfit, reason);
}

/** Serves the files of a folder, which is all that a registry has to do for an install. */
async function serve(world: World) {
  const folder = join(world.dir, "registry");
  mkdirSync(folder);
  const server = createServer(({ url = "" }, response) => {
    const path = join(folder, decodeURIComponent(new URL(url, "http://registry").pathname));
    const [file, type] = isFolder(path) ? [join(path, "index.html"), "text/html"] : [path, "application/json"];
    if (readSettings(file) === undefined) response.writeHead(404).end();
    else response.writeHead(200, { "content-type": type }).end(readFileSync(file));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  world.onClose(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    folder,
    host,
    url: `http://${host}`,
    withLogin: `http://me:${SECRET}@${host}`,
    put: (files: Record<string, string>) =>
      Object.entries(files).forEach(([name, text]) => world.write(`../registry/${name}`, text)),
  };
}
