// The archive is a gzipped tar. Both ways it is streamed, since one session may be hundreds of megabytes.
import { createReadStream, createWriteStream, mkdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { constants, createGunzip, createGzip } from "node:zlib";
import { extract, type Header, pack } from "tar-stream";
import { Failure } from "../api/errors.ts";
import { describe, hasCode } from "../base/errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { versionOf } from "../base/records.ts";
import { badArchive, decodeManifest, MANIFEST, MANIFEST_FORMAT, type Manifest } from "./manifest.ts";

/** By their names in the archive. A string is the path of a file. */
export type Entries = Map<string, string | Buffer>;

const MAX_MANIFEST_BYTES = 64 * 1024 * 1024;
const AGAIN = "Export the seats again.";

/** The archive's bytes. They end only if all has been read, so that a failure never leaves an archive that looks whole. */
export async function* packArchive(manifest: Omit<Manifest, "files">, entries: Entries): AsyncGenerator<Buffer> {
  const sizeOf = (content: string | Buffer): number =>
    typeof content === "string" ? statSync(content).size : content.length;
  const files = Object.fromEntries([...entries].map(([name, content]) => [name, sizeOf(content)]));
  const first = Buffer.from(
    `${JSON.stringify({ version: versionOf(MANIFEST_FORMAT), ...manifest, files }, null, 2)}\n`,
  );
  const [tar, gzip] = [pack(), createGzip({ level: constants.Z_BEST_SPEED })];
  const fill = async (): Promise<void> => {
    for (const [name, content] of [[MANIFEST, first] as const, ...entries]) {
      const source = typeof content === "string" ? createReadStream(content) : Readable.from([content]);
      await pipeline(source, asSink(tar.entry({ name, size: files[name] ?? first.length, ...PRIVATE_FILE })));
    }
    tar.finalize();
  };
  Promise.all([fill(), pipeline(asSource(tar), gzip)]).catch((error: Error) => gzip.destroy(error));
  yield* gzip;
}

/** Writes the archive's files into an empty folder, and nothing outside it. Returns once all are known to be whole. */
export async function unpackArchive(source: AsyncIterable<Uint8Array>, folder: string): Promise<Manifest> {
  const tar = extract();
  const sizes = new Map<string, number>();
  let manifest: Manifest | undefined;
  let refusal: unknown;
  const take = async (header: Header, content: AsyncIterable<Uint8Array>): Promise<void> => {
    const name = checkedName(header);
    if (name === undefined) return finished(Readable.from(content).resume());
    if (sizes.has(name)) throw badArchive(`The archive holds ${JSON.stringify(name)} twice. ${AGAIN}`);
    if (name === MANIFEST && header.size > MAX_MANIFEST_BYTES) throw badArchive(`Its ${MANIFEST} is over 64 MB.`);
    sizes.set(name, header.size);
    const path = join(folder, name);
    mkdirSync(dirname(path), PRIVATE_FOLDER);
    await pipeline(content, createWriteStream(path, { ...PRIVATE_FILE, flags: "wx", flush: true }));
    if (name === MANIFEST) manifest = decodeManifest(readFileSync(path));
  };
  tar.on("entry", (header, content, next) => {
    // The same error ends the whole pipeline, which reports it.
    content.on("error", () => undefined);
    take(header, asSource(content)).then(
      () => next(),
      (error: Error) => {
        if (error instanceof Failure || "syscall" in error) refusal ??= error;
        tar.destroy(error);
      },
    );
  });
  const gunzip = createGunzip();
  await pipeline(source, gunzip, asSink(tar)).catch((error: unknown) => {
    throw explained(refusal ?? error, gunzip.bytesWritten, sizes.size > 0);
  });
  if (!manifest) throw badArchive(`The archive has no ${MANIFEST}, so cotal-pi export did not make it.`);
  const lacking = Object.entries(manifest.files).find(([name, size]) => sizes.get(name) !== size);
  if (lacking) throw badArchive(`The archive's ${JSON.stringify(lacking[0])} is missing or has changed. ${AGAIN}`);
  return manifest;
}

/** Gives nothing for a folder, which `tar` adds when a person packs the files again. */
function checkedName({ name, type }: Header): string | undefined {
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  if (name.startsWith("/") || parts.includes("..") || /[\\\0]/.test(name))
    throw badArchive(`The archive has a path that leaves its folder: ${JSON.stringify(name)}`);
  if (type === "directory") return undefined;
  if (type !== "file" || parts.length === 0)
    throw badArchive(`The archive's ${JSON.stringify(name)} is no plain file, so cotal-pi export did not make it.`);
  return parts.join("/");
}

function explained(error: unknown, bytesRead: number, hasBegun: boolean): unknown {
  if (hasCode(error, "EEXIST", "ENOTDIR", "ENAMETOOLONG"))
    return badArchive("The archive has names that cotal-pi export does not write.", error);
  if (error instanceof Failure || (error instanceof Error && "syscall" in error)) return error;
  if (hasCode(error, "Z_BUF_ERROR"))
    return badArchive(
      bytesRead === 0 ? "The input is empty. See whether export failed." : `The archive is cut short. ${AGAIN}`,
      error,
    );
  return hasBegun
    ? badArchive(`The archive is damaged (${describe(error)}). ${AGAIN}`, error)
    : badArchive(
        "The input is not the gzipped tar that cotal-pi export writes, or something has changed it on its way.",
        error,
      );
}

// The streams of tar-stream work as Node's do, but have types of their own.
function asSink(stream: object): NodeJS.WritableStream {
  return stream as NodeJS.WritableStream;
}

function asSource(stream: object): AsyncIterable<Uint8Array> {
  return stream as AsyncIterable<Uint8Array>;
}
