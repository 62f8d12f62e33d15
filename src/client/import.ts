import { createReadStream, existsSync, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import * as v from "valibot";
import { commandLine } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { checked, Text } from "../api/grammar.ts";
import { isFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { captureEnv } from "../config/seat-env.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { refuseClashes, refuseRepeat } from "../move/admission.ts";
import { unpackArchive } from "../move/archive.ts";
import { receiptOf, withScratch } from "../move/scratch.ts";
import { stage } from "../move/staging.ts";
import { findPair } from "../pi/install.ts";
import type { Context } from "./context.ts";
import type { Imported, ImportOptions } from "./types.ts";

export async function importSeats(
  context: Context,
  archive: string | AsyncIterable<Uint8Array>,
  options: ImportOptions = {},
): Promise<Imported> {
  const { home, daemon, env, say } = context;
  const given = checked(v.optional(Text), options.cwd, "cwd");
  // The shell of the exporting host does not expand a ~ that is meant for this one.
  const cwd = given && resolve(context.cwd, given.replace(/^~(?=\/|$)/, env.HOME ?? "~"));
  const warnings: string[] = [];
  const warn = (text: string): void => (warnings.push(text), context.warn(text));
  const source = typeof archive === "string" ? openFile(resolve(context.cwd, archive)) : archive;
  return withScratch(home, async (scratch) => {
    const folder = join(scratch, "archive");
    mkdirSync(folder, PRIVATE_FOLDER);
    const manifest = await unpackArchive(source, folder);
    refuseRepeat(home, manifest.id);
    const records = await stage({ home, env, warn }, folder, manifest, cwd);
    refuseClashes(home, records);
    await requirePrograms(
      context,
      new Set(
        records.flatMap(
          ({
            settings: {
              spec: { mesh },
            },
          }) => (mesh.kind === "local" ? mesh.space : []),
        ),
      ),
    );
    say("Starting the seats");
    const seats = await (await daemon.api()).takeIn({ folder }).catch(async (error: unknown) => {
      if (!(error instanceof Disconnected)) throw error;
      // The next daemon finishes or undoes the import before it answers.
      const { seats: all } = await (await daemon.api()).status({});
      if (existsSync(receiptOf(home, manifest.id)))
        return all.filter(({ id }) => records.some((each) => each.id === id));
      throw new Failure(
        "daemon_lost",
        `Nothing was imported, because the daemon ended. Run ${commandLine("import")} again.`,
      );
    });
    return { seats, from: manifest.host, warnings };
  });
}

function openFile(path: string): AsyncIterable<Uint8Array> {
  if (!existsSync(path) || isFolder(path)) throw new Failure("bad_file", `There is no file ${path}. Check the path.`);
  return createReadStream(path);
}

/** The shell that ssh starts often lacks the PATH of a login. */
async function requirePrograms({ env, daemon }: Context, localSpaces: Set<string>): Promise<void> {
  try {
    await findPair(captureEnv(env));
    for (const space of localSpaces) await daemon.localMesh(space);
  } catch (cause) {
    const { code, message } = problemOf(cause);
    throw new Failure(code, `Nothing was imported. ${message}`, { cause });
  }
}
