import { mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasCode } from "../base/errors.ts";
import { listFolder, PRIVATE_FILE, PRIVATE_FOLDER, syncFile } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { PREVIEW_CHARS } from "./batch.ts";
import type { Inbox } from "./inbox.ts";
import type { Mail } from "./mail.ts";

const DAY_MS = 86_400_000;
const KEEP_MS = 7 * DAY_MS;

/** The files that hold the text of long, withheld or parked messages. Those of finished mail are deleted after a week. */
export class Bodies {
  readonly #folder: string;
  readonly #inbox: Inbox;
  readonly #unsynced = new Set<string>();
  #sweptAt = 0;

  constructor(folder: string, inbox: Inbox) {
    this.#folder = folder;
    this.#inbox = inbox;
  }

  /** Returns the file that has the whole text. It is safe from a power cut only after `sync`. */
  save(mail: Mail): string {
    if (mail.file) return mail.file;
    mkdirSync(this.#folder, PRIVATE_FOLDER);
    if (Date.now() - this.#sweptAt > DAY_MS) this.#sweep();
    const file = join(this.#folder, `${digest(mail.key)}.txt`);
    writeFileSync(file, mail.text, PRIVATE_FILE);
    this.#unsynced.add(file);
    return file;
  }

  /** Moves the text to a file and leaves a preview. */
  moveOut(mail: Mail): Mail {
    // A slice would keep the whole string alive.
    return { ...mail, file: this.save(mail), text: structuredClone(mail.text.slice(0, PREVIEW_CHARS)) };
  }

  /** One file at a time, so that a flood leaves the other seats their share of Node's few file threads. */
  async sync(): Promise<void> {
    for (const file of Array.from(this.#unsynced)) {
      await syncFile(file).catch((error: unknown) => (hasCode(error, "ENOENT") ? undefined : Promise.reject(error)));
      this.#unsynced.delete(file);
    }
  }

  #sweep(): void {
    this.#sweptAt = Date.now();
    const { held, setAside } = this.#inbox;
    const inUse = new Set([...held.values(), ...setAside.values()].map(({ file }) => file));
    for (const old of listFolder(this.#folder).map((name) => join(this.#folder, name))) {
      if (!inUse.has(old) && Date.now() - statSync(old).mtimeMs > KEEP_MS) rmSync(old);
    }
  }
}
