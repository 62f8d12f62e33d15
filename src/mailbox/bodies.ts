import { mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { digest } from "../base/digest.ts";
import { listFolder, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import { PREVIEW_CHARS } from "./batch-text.ts";
import type { Mail } from "./mail.ts";

const KEEP_MS = 7 * 86_400_000;

/** Moves a message's text to a file and leaves a preview. Files of finished mail are deleted after a week. */
export function moveBodyToFile(mail: Mail, folder: string, held: Iterable<Mail>): Mail {
  if (mail.file) return mail;
  mkdirSync(folder, PRIVATE_FOLDER);
  const inUse = new Set([...held].map(({ file }) => file));
  for (const old of listFolder(folder).map((name) => join(folder, name))) {
    if (!inUse.has(old) && Date.now() - statSync(old).mtimeMs > KEEP_MS) rmSync(old);
  }
  const file = join(folder, `${digest(mail.key)}.txt`);
  writeFileSync(file, mail.text, { ...PRIVATE_FILE, flush: true });
  // A slice would keep the whole string alive.
  return { ...mail, file, text: structuredClone(mail.text.slice(0, PREVIEW_CHARS)) };
}
