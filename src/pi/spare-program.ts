// A program of its own: a Node that loads Pi's modules ahead of need, and becomes a seat's Pi when it is told which.
import { enableCompileCache } from "node:module";
import { Socket } from "node:net";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import split from "split2";
import type { GoAhead, Loaded } from "./spare.ts";

/** The part of Pi's main module that we call. Pi is the user's own, so it may lack even this. */
interface PiModule {
  discoverAndLoadExtensions?: (paths: string[], cwd: string, agentFolder: string) => Promise<unknown>;
}

const entry = process.argv[2] ?? "";
const daemon = new Socket({ fd: 3 });
const lines = daemon.pipe(split())[Symbol.asyncIterator]();
// If the daemon has died, there is nothing to wait for.
const nextLine = async (): Promise<string> => (await lines.next()).value ?? process.exit(0);
// An empty line says that it will use this spare later.
const firstLine = nextLine();

const { env } = process;
const read = new Set<string>();
process.env = new Proxy(env, {
  get: (_, name) => (read.add(String(name)), Reflect.get(env, name)),
  has: (_, name) => (read.add(String(name)), name in env),
  // A module may keep this stand-in, and Node refuses to be written to through one.
  set: (_, name, value) => Reflect.set(env, name, value),
});
enableCompileCache();
const pi: PiModule = await import(pathToFileURL(join(dirname(entry), "index.js")).href);
// Pi loads its loader of extensions only on first use, and asking for one that does not exist is such a use.
const nowhere = join(import.meta.dirname, "nowhere");
await pi.discoverAndLoadExtensions?.([`${nowhere}.mjs`], nowhere, nowhere);
process.env = env;
daemon.write(`${JSON.stringify({ node: process.execPath, read: [...read] } satisfies Loaded)}\n`);
let line = await firstLine;
if (!line) {
  const { title } = process;
  process.title = "cotal-pi spare";
  line = await nextLine();
  process.title = title;
}

const seat: GoAhead = JSON.parse(line);
daemon.destroy();
process.chdir(seat.cwd);
if (seat.umask !== undefined) process.umask(seat.umask);
Object.assign(env, seat.env);
process.argv.splice(1, Infinity, seat.binary, ...seat.args);
await import(pathToFileURL(entry).href);
