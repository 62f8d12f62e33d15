// What git last said of a seat's worktree. It is stored, so that `status` needs neither git nor a daemon.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import type { SeatSpec } from "../api/seat-spec.ts";
import { WorktreeStatus } from "../api/worktree.ts";
import { ifPresent, isFolder, replaceFile } from "../base/files.ts";
import { worktreePath } from "../config/checkout.ts";
import type { WorktreeContext } from "./worktree.ts";

const Look = v.object({ status: WorktreeStatus, stamp: v.string() });
type Look = v.InferOutput<typeof Look>;
const File = v.pipe(v.string(), v.parseJson(), Look);

function lookFile(seatFolder: string): string {
  return join(seatFolder, "worktree.json");
}

/** It can all be asked again, so a torn file counts as none. */
export function readLook(seatFolder: string, { name, worktree }: SeatSpec): Look | undefined {
  if (!worktree) return undefined;
  const result = v.safeParse(
    File,
    ifPresent(() => readFileSync(lookFile(seatFolder), "utf8")),
  );
  return result.success && result.output.status.path === worktreePath(name, worktree) ? result.output : undefined;
}

/** Keeps one seat's look up to date. */
export class StoredLook {
  /** The look at a worktree that was released, with what had to be kept. */
  last: WorktreeStatus | undefined;
  readonly #seatFolder: string;
  #isOutdated = false;
  #isClosed = false;

  constructor(seatFolder: string) {
    this.#seatFolder = seatFolder;
  }

  /** A tool may have changed files, which no stamp shows. */
  outdate(): void {
    this.#isOutdated = true;
  }

  async refresh(contextOf: () => WorktreeContext): Promise<void> {
    if (this.#isClosed) return;
    try {
      // Commands read looks too, and should not have to load what runs git.
      const { lookIfChanged } = await import("./look.ts");
      const context = contextOf();
      const known = this.#isOutdated ? undefined : readLook(this.#seatFolder, context.spec)?.stamp;
      this.#isOutdated = false;
      const look = await lookIfChanged(context, known);
      if (look) replaceFile(lookFile(this.#seatFolder), JSON.stringify(look), { flush: false });
    } catch (error) {
      this.outdate();
      throw error;
    }
  }

  /** Looks no more from here on. `release` removes the worktree, and says what it kept. */
  async close(spec: SeatSpec, release: () => Promise<string | undefined>): Promise<void> {
    this.#isClosed = true;
    const kept = await release();
    const status = readLook(this.#seatFolder, spec)?.status;
    this.last = status && { ...status, kept };
  }

  /** For a seat that outlives its worktree. Gives the last look. */
  reopen(): WorktreeStatus | undefined {
    const { last } = this;
    [this.last, this.#isClosed] = [undefined, false];
    // Nothing would bring the look at a worktree that is gone up to date.
    if (last && !isFolder(last.path)) rmSync(lookFile(this.#seatFolder), { force: true });
    return last;
  }
}
