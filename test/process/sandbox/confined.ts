import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname } from "node:path";
import { execaSync } from "execa";
import which from "which";
import { until } from "../../support/until.ts";
import { type PiVersion, World } from "../../support/world.ts";

export type Call = [tool: string, args: object];

/** A world whose folder is a repository with one commit, and that has the sandbox's programs. */
export async function sandboxWorld(pi?: PiVersion) {
  const world = await World.create({ pi });
  const folders = ["bwrap", "socat", "rg", "npm"].map((name) => dirname(which.sync(name)));
  world.env.PATH = [world.env.PATH, ...new Set(folders)].join(":");
  world.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
  world.write("package.json", JSON.stringify({ scripts: { test: "node -p 6*7" } }));
  world.write("ada.md", "---\nname: ada\n---\nYou are careful.\n");
  const git = (...args: string[]) => execaSync("git", args, { cwd: world.cwd, env: world.env }).stdout;
  git("init", "-qb", "main");
  git("add", "-A");
  git("commit", "-qm", "First");
  return { world, git };
}

/** Has the model make the calls, one after another, and gives what it was told of each. */
export async function useTools(world: World, name: string, ...calls: Call[]) {
  const results: string[] = [];
  let made = 0;
  world.script = ({ news }) => {
    if (made > results.length) results.push(news);
    return made < calls.length ? { call: calls[made++] } : { say: "Done." };
  };
  await world.json(["send", name, `Go on, ${world.requests.length}.`]);
  await until(
    () => results.length === calls.length,
    () => `the tools' results\n${world.log(name).slice(-2000)}`,
  );
  return results;
}

export const bash = (command: string): Call => ["bash", { command }];

export async function loopbackServer(answer: string) {
  const seen: string[] = [];
  const server = createServer(({ url = "" }, response) => (seen.push(url), response.end(answer)));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { host: `127.0.0.1:${(server.address() as AddressInfo).port}`, seen };
}

export const NOBODY = 65534;

/** From here on, the world belongs to that user, and its commands run as that user. */
export function handOver(world: World, uid: number) {
  execaSync("chown", ["-hR", `${uid}:${uid}`, world.dir]);
  const cli = world.cli.bind(world);
  world.cli = (args, options) => cli(args, Object.assign({ uid, gid: uid }, options));
}
