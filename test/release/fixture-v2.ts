// Packs and unpacks home-v2/ and archive-v2/. They hold placeholders for all that depends on the machine that made them.
import { isUtf8 } from "node:buffer";
import { createHash, randomUUID } from "node:crypto";
import { copyFileSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import type { HomeStatus, SeatStatus, Task, TaskStep } from "cotal-pi/client";
import { execa } from "execa";
import { freePorts } from "../support/broker.ts";
import { ROOT, type World } from "../support/world.ts";
import { filesIn } from "./home-fixture.ts";

const { DatabaseSync } = process.getBuiltinModule("node:sqlite");

export const HOME_V2 = join(import.meta.dirname, "home-v2");
export const ARCHIVE_V2 = join(import.meta.dirname, "archive-v2");
/** It fails until a test makes the file. */
export const NOTIFY = 'test -e "$HOME/notified" && cat >> "$HOME/notified"';
/** It waits until a test makes the file. */
export const VERIFY = 'until [ -e "$HOME/pass" ]; do sleep 0.05; done; grep -q edited draft.txt';

/** What the release said just before the power cut, or the export. */
export interface Expected {
  madeAt: number;
  seats: SeatStatus[];
  needs: HomeStatus["needs"];
  spentUsd: number;
  /** By their text. */
  tasks: Record<string, { task: Task; steps: TaskStep[] }>;
  parkedMessage: string;
  entries: { at: string; seat: string; kind: string; text: string }[];
  /** The operator's mail: shown by `inbox`, stored but not yet shown, and still in the broker. */
  inbox: Record<"read" | "unread" | "uncollected", string[]>;
  /** The ids of the notifications that the command has failed to take. */
  notifications: string[];
}

/** The names that the release derives from a path. */
function digestsIn(root: string) {
  const cwd = join(root, "work");
  const digest = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 16);
  return {
    TEAM: digest(join(cwd, "cotal-pi.yaml")),
    LISTENER: digest(`${cwd}\0${NOTIFY}`),
    CHECKOUT: `work-${digest(cwd).slice(0, 6)}`,
  };
}

const isText = (file: string, bytes: Buffer) => isUtf8(bytes) && !file.startsWith("home/broker/store/");

/** Copies files of the world into a fixture, with a placeholder for each of `values`. */
export function pack(world: World, files: string[], fixture: string, values: Record<string, string>) {
  const { PORT, ...plain }: Record<string, string> = { WORLD: world.dir, ...digestsIn(world.dir), ...values };
  const hide = (text: string) =>
    Object.entries(plain)
      .reduce((edited, [name, value]) => edited.replaceAll(value, `@${name}@`), text)
      .replaceAll(new RegExp(`(?<=127\\.0\\.0\\.1:|"port": ?)${PORT}\\b`, "g"), "@PORT@")
      .replaceAll(JSON.stringify(world.env.TMPDIR), '"@TMPDIR@"')
      .replaceAll(JSON.stringify(hostname()), '"@HOST@"');
  rmSync(fixture, { recursive: true, force: true });
  for (const file of files) {
    const isDatabase = file.endsWith(".db");
    const bytes = isDatabase ? Buffer.from(dump(join(world.dir, file))) : readFileSync(join(world.dir, file));
    const content = isText(file, bytes) ? Buffer.from(hide(bytes.toString())) : bytes;
    const leak = Object.values(plain).find((value) => content.includes(value));
    if (leak) throw new Error(`${file} still holds ${leak}`);
    // Git stores nothing that is named .git.
    const path = join(fixture, hide(file).replace(/\/\.git(?=\/|$)/, "/dot-git") + (isDatabase ? ".sql" : ""));
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
  }
}

/** Puts a fixture into the world's folder. Its times move up to now, since ended tasks are deleted when they are old. */
export async function unpack(fixture: string, world: World, into = world.dir): Promise<Expected> {
  const values: Record<string, string> = {
    ...digestsIn(into),
    WORLD: into,
    PACKAGES: join(ROOT, "node_modules"),
    NODE: process.execPath,
    TMPDIR: world.env.TMPDIR!,
    HOST: hostname(),
    TOKEN: randomUUID(),
    PORT: String((await freePorts(1))[0]),
  };
  const { madeAt }: Expected = JSON.parse(readFileSync(join(fixture, "expected.json"), "utf8"));
  const shift = Date.now() - madeAt;
  const moved = (time: number) => (Math.abs(time - madeAt) < 86_400_000 ? time + shift : time);
  const fill = (text: string) =>
    text
      .replaceAll(/\b[1-9]\d{12}\b/g, (time) => String(moved(Number(time))))
      .replaceAll(/\d{4}-\d\d-\d\dT[\d:.]{12}Z/g, (time) => new Date(moved(Date.parse(time))).toISOString())
      .replaceAll(/@([A-Z]+)@/g, (whole, name) => values[name] ?? whole);
  for (const file of filesIn(fixture)) {
    const bytes = readFileSync(join(fixture, file));
    const path = join(into, fill(file).replace("/dot-git", "/.git"));
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    if (file.endsWith(".db.sql")) restore(path.slice(0, -".sql".length), fill(bytes.toString()));
    else writeFileSync(path, isText(file, bytes) ? fill(bytes.toString()) : bytes, { mode: 0o600 });
  }
  return JSON.parse(readFileSync(join(into, "expected.json"), "utf8"));
}

/** Makes the archive of an old host whose folder is gone, and puts that host's project into the world. */
export async function unpackArchive(world: World): Promise<Expected & { archive: string }> {
  const old = join(world.dir, "old");
  const expected = await unpack(ARCHIVE_V2, world, old);
  const [folder, archive] = [join(old, "archive"), join(world.dir, "team.tar.gz")];
  const manifest = JSON.parse(readFileSync(join(folder, "manifest.json"), "utf8"));
  const names = Object.keys(manifest.files);
  for (const name of names) manifest.files[name] = statSync(join(folder, name)).size;
  writeFileSync(join(folder, "manifest.json"), JSON.stringify(manifest));
  await execa("tar", ["-czf", archive, "-C", folder, "manifest.json", ...names]);
  await execa("cp", ["-a", `${join(old, "work")}/.`, world.cwd]);
  rmSync(old, { recursive: true });
  return { ...expected, archive };
}

export function dump(path: string) {
  const database = new DatabaseSync(path);
  const lines = [`PRAGMA user_version = ${String(database.prepare("PRAGMA user_version").get()!.user_version)}`];
  for (const { type, name, sql } of database.prepare("SELECT * FROM sqlite_schema WHERE sql IS NOT NULL").all()) {
    // SQLite makes this table itself, and fills it as rows are inserted.
    if (name === "sqlite_sequence") continue;
    lines.push(String(sql));
    if (type !== "table") continue;
    const columns = database.prepare("SELECT name FROM pragma_table_info(?)").all(name!);
    const values = columns.map((column) => `quote("${String(column.name)}")`).join(" || ', ' || ");
    for (const { row } of database.prepare(`SELECT ${values} AS row FROM ${String(name)}`).all())
      lines.push(`INSERT INTO ${String(name)} VALUES (${String(row)})`);
  }
  database.close();
  return `${lines.join(";\n")};\n`;
}

/** As after a kill, the rows are in the write-ahead log and not yet in the main file. */
function restore(path: string, sql: string) {
  const open = `${path}.open`;
  writeFileSync(open, "", { mode: 0o600 });
  const database = new DatabaseSync(open);
  database.exec(`PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN; ${sql} COMMIT`);
  for (const suffix of ["", "-wal"]) copyFileSync(open + suffix, path + suffix);
  database.close();
  rmSync(open);
}
