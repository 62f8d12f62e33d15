import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { execa } from "execa";
import type { World } from "../support/world.ts";

/** Flat, so that a test can ask for every released key and overlook the new ones. */
export type Facts = Record<string, string>;

export interface Surface {
  commands: Record<string, Facts>;
  required: Record<string, string[]>;
  exports: Record<string, string[]>;
  variables: string[];
  json: Record<string, Facts>;
}

interface Input {
  name: string;
  required?: boolean;
  type?: string;
  char?: string;
  multiple?: boolean;
  options?: string[];
}

interface Command {
  strict: boolean;
  args: Record<string, Input>;
  flags: Record<string, Input>;
}

/** What 0.1.0 offered, and what commit 0a2bfce did. */
export const SNAPSHOTS = ["surface-v1.json", "surface-v2.json"].map((name) => join(import.meta.dirname, name));

export function commandsOf(root: string): Pick<Surface, "commands" | "required"> {
  const manifest = JSON.parse(readFileSync(join(root, "oclif.manifest.json"), "utf8"));
  const commands: Surface["commands"] = {};
  const required: Surface["required"] = {};
  for (const [id, { strict, args, flags }] of Object.entries<Command>(manifest.commands)) {
    const facts: Facts = (commands[id] = {});
    for (const [index, name] of Object.keys(args).entries()) facts[`argument ${index + 1}`] = name;
    if (!strict) facts["more arguments"] = "allowed";
    for (const { name, type, char, multiple, options = [] } of Object.values(flags)) {
      facts[`--${name}`] = multiple ? `${type}, multiple` : type!;
      if (char) facts[`-${char}`] = `--${name}`;
      for (const option of options) facts[`--${name} ${option}`] = "allowed";
    }
    required[id] = [...Object.values(args), ...Object.values(flags)].flatMap((each) =>
      each.required ? each.name : [],
    );
  }
  return { commands, required };
}

/** The names are read from the built files, since each of them can only be imported inside its host. */
export async function exportsOf(root: string): Promise<Surface["exports"]> {
  const { name, exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const namesIn = async (subpath: string) => {
    const specifier = name + subpath.slice(1);
    const script = `console.log(import.meta.resolve(${JSON.stringify(specifier)}))`;
    const { stdout } = await execa(process.execPath, ["--input-type=module", "-e", script], { cwd: root });
    if (stdout.endsWith(".json")) return [specifier, []];
    const { metafile } = await build({
      entryPoints: [fileURLToPath(stdout)],
      write: false,
      metafile: true,
      format: "esm",
    });
    return [specifier, Object.values(metafile.outputs).flatMap((output) => output.exports)];
  };
  return Object.fromEntries(await Promise.all(Object.keys(exports).map(namesIn)));
}

export function variablesIn(files: string[]) {
  const names = files.flatMap((file) => readFileSync(file, "utf8").match(/\b(?:COTAL|XDG|NO)_[A-Z_]*[A-Z]\b/g) ?? []);
  return [...new Set(names)].sort();
}

/** Runs every command that prints JSON, in situations that between them fill every field. */
export async function jsonOf(world: World): Promise<Surface["json"]> {
  const shapes: Surface["json"] = {};
  const look = async (label: string, args: string[], env = {}) => {
    const { stdout, exitCode } = await world.cli([...args, "--json"], { env });
    const value = JSON.parse(stdout);
    shapes[label] = { "exit code": String(exitCode), ...shapeOf(value) };
    return value;
  };
  const lookAtFirstLine = async (args: string[]) => {
    const command = world.cli([...args, "--json"]);
    const [line] = await once(createInterface(command.stdout), "line");
    command.kill();
    await command;
    shapes[args.join(" ")] = shapeOf(JSON.parse(line));
  };

  // The demo has a home of its own, so it can run meanwhile.
  await Promise.all([look("demo", ["demo"], { TMPDIR: world.dir }), walk()]);
  return Object.fromEntries(Object.entries(shapes).sort(([a], [b]) => a.localeCompare(b, "en")));

  async function walk() {
    world.extension(
      "ask",
      'pi.on("tool_call", async ({ toolName }, ctx) => void (toolName === "bash" && (await ctx.ui.confirm("Run it?", "true"))));',
    );
    world.script = ({ news }) => {
      if (news.includes("<run>")) return { call: ["bash", { command: "true" }] };
      const [, outcome] = /<task (\w+)>/.exec(news) ?? [];
      if (outcome) return { call: ["cotal_dm", { to: "operator", text: "So.", outcome }] };
      return news.includes("<reply>") ? { call: ["cotal_dm", { to: "operator", text: "Here." }] } : { say: "Done." };
    };
    await look("status, of an empty home", ["status"]);
    await look("service", ["service"]);
    await look("doctor", ["doctor"]);
    await look("error, of usage", ["send", "ada", " "]);
    await look("error, of an unknown flag", ["status", "--no-such-flag"]);
    await look("error, of a failure", ["restart", "nobody"]);

    // A cap on a model without a price gives a warning.
    world.write("ada.md", "---\nname: ada\nrole: crew\n---\nBe brief.\n");
    const ada = await look("spawn", ["spawn", "ada.md", "--max-cost", "5"]);
    await look("link", ["link"]);
    // Only an old nats-server is warned of.
    delete shapes.link!["warnings[]"];
    await look("send --wait --reply", ["send", "ada", "<reply>", "--wait", "--reply"]);
    await look("inbox, with a warning", ["inbox"], { COTAL_LINK: "not a link" });
    await look("answer, with no dialog", ["answer", "ada"]);

    process.kill(ada.pid, "SIGKILL");
    await world.untilSeat("ada", ({ restarts, state }) => restarts === 1 && state === "idle");
    await look("send", ["send", "ada", "<run>"]);
    await world.untilSeat("ada", ({ dialog, tool }) => dialog && tool);
    await look("status, of a seat in a dialog", ["status"]);
    await look("answer", ["answer", "ada", "yes"]);
    await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
    await look("logs", ["logs"]);
    await lookAtFirstLine(["logs", "--follow"]);
    await lookAtFirstLine(["status", "--watch"]);
    await look("restart", ["restart", "ada"]);

    const atRest = () => world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
    const done = await look("send --result", ["send", "ada", "<task done>", "--result"]);
    await atRest();
    await look("wait", ["wait"]);
    await look("tasks ID", ["tasks", done.id]);
    const asking = await look("send --result, with a question", ["send", "ada", "<task question>", "--result"]);
    await atRest();
    await look("wait, with a question", ["wait"]);
    await look("tasks", ["tasks"]);
    await look("report", ["report"]);
    await look("cancel", ["cancel", asking.id]);
    await atRest();
    await look("pause", ["pause", "ada"]);
    await look("retry", ["retry", done.id]);
    await world.json(["resume", "ada"]);
    await world.json(["wait"]);
    await atRest();
    await look("run", ["run", "<task done>"]);

    const foreground = look("spawn --foreground", ["spawn", "--name", "bob", "--foreground"]);
    await world.untilSeat("bob", "idle");
    await look("retire", ["retire", "bob"]);
    await foreground;

    world.write("team.yaml", "seats:\n  - { name: cy, model: scripted/missing }\n");
    await look("up, with a seat that fails", ["up", "team.yaml"]);
    await look("down", ["down"]);
    addDamagedSeat(world);
    await look("status --check, with a damaged record", ["status", "--check"]);
  }
}

/** A release that makes a snapshot may still keep each record in a file. */
function addDamagedSeat(world: World) {
  const state = join(world.home.root, "state.db");
  if (!existsSync(state)) return void world.write("../home/seats/damaged/seat.json", "{");
  const database = new (process.getBuiltinModule("node:sqlite").DatabaseSync)(state);
  database.exec("INSERT INTO seats (id, body) VALUES ('damaged', '{')");
  database.close();
}

/** The JSON type at each path. The items of an array share one path. */
function shapeOf(root: unknown): Facts {
  const types = new Map<string, Set<string>>();
  const visit = (value: unknown, path: string) => {
    const type = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
    if (path) types.set(path, (types.get(path) ?? new Set<string>()).add(type));
    if (Array.isArray(value)) for (const item of value) visit(item, `${path}[]`);
    else if (type === "object")
      for (const [key, field] of Object.entries(value!)) visit(field, path ? `${path}.${key}` : key);
  };
  visit(root, "");
  return Object.fromEntries([...types].map(([path, seen]) => [path, [...seen].sort().join(" or ")]));
}
