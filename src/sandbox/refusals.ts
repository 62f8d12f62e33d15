// The kernel does not tell us what it refused, so that is read from the command's complaints and checked against the rules.
import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Refusal } from "../api/sandbox.ts";
import { ifReadable, isFolder } from "../base/files.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import type { Layout } from "./layout.ts";
import { isWithin, ruleFor } from "./mounts.ts";
import { hostRefusal } from "./proxy.ts";

const NO_WRITE = /read-only file system|resource busy|could not write config|EROFS|EBUSY/i;
const NO_READ = /no such file|permission denied|ENOENT|EACCES/i;
const PATH = /['"‘`]([^'"’`]+)['"’]|([^\s:'"‘’`]+)(?=: [A-Z])|config file ([^\s:]+)/g;
const NO_SERVER = /(?:connect to|ECONNREFUSED) (localhost|127\.0\.0\.1)(?: port |:)(\d+)/g;
const NO_NAME = /(?:resolve host(?:name)?:?|EAI_AGAIN|ENOTFOUND) ([\w.-]*\w)/g;
const MAX_LINES = 50;
const MAX_LINE_CHARS = 1000;

export function refusalsIn(output: string, cwd: string, layout: Layout, hosts: readonly string[]): Refusal[] {
  const lines = output.split("\n").filter((line) => line.length < MAX_LINE_CHARS);
  const ofFiles = lines
    .filter((line) => NO_WRITE.test(line) || NO_READ.test(line))
    .slice(-MAX_LINES)
    .flatMap((line) =>
      [...line.matchAll(PATH)].flatMap(
        ([, quoted, bare, config]) =>
          pathRefusal(NO_WRITE.test(line) ? "write" : "read", resolve(cwd, quoted ?? bare ?? config ?? ""), layout) ??
          [],
      ),
    );
  // Inside, the loopback address is the sandbox's own. It was meant for the machine's only if a server is there.
  const ofServers = [...output.matchAll(NO_SERVER)]
    .slice(-MAX_LINES)
    .flatMap(([, host = "", port]) => (isListening(Number(port)) ? hostRefusal(host, Number(port)) : []));
  const ofNames = [...output.matchAll(NO_NAME)].flatMap(([, host = ""]): Refusal[] =>
    hosts.includes(host) ? [] : [{ kind: "reach", target: host, allow: host }],
  );
  return [...ofFiles, ...ofServers, ...ofNames];
}

/** Only words a failure. It is the mounts that refuse. */
export function pathRefusal(kind: "read" | "write", path: string, { rules, guarded }: Layout): Refusal | undefined {
  if (path.includes("\0") || path.split("/").some((name) => Buffer.byteLength(name) > 255)) return undefined;
  const real = realPlace(path);
  const access = ruleFor(rules, real)?.access;
  const isGuarded = guarded.some((each) => isWithin(real, each));
  if (kind === "read") return access === "hide" && existsSync(real) ? { kind, target: path } : undefined;
  if (access === "write" || (!access && isWithin(real, "/tmp"))) return undefined;
  const folder = isFolder(real) ? real : dirname(real);
  // Naming a whole home or system folder would allow far more than was asked for.
  const isWide = folder.split("/").length < 3 || guarded.some((each) => dirname(each) === folder);
  return { kind, target: path, allow: isGuarded || access === "hide" ? undefined : isWide ? real : folder };
}

function isListening(port: number): boolean {
  const entry = new RegExp(`:${port.toString(16).toUpperCase().padStart(4, "0")} 0+:0000 0A `);
  return ["tcp", "tcp6"].some((table) =>
    entry.test(ifReadable(() => readFileSync(`/proc/net/${table}`, "utf8")) ?? ""),
  );
}
