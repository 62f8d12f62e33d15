import { join } from "node:path";
import pLimit from "p-limit";
import type { SeatEvent } from "../api/events.ts";
import type { SeatRecord, Settings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { WorktreeStatus } from "../api/worktree.ts";
import { describe } from "../base/errors.ts";
import { replaceFile } from "../base/files.ts";
import { within } from "../base/time.ts";
import { policyOf } from "../process/sandbox/policy.ts";
import { markFor } from "../process/tree.ts";
import { Landings } from "./landing.ts";
import { commitsSince, lookAt, stampOf } from "./look.ts";
import { gapsIn } from "./prepare.ts";
import { mayWrite } from "./sharing.ts";
import { lookFile, readLook } from "./stored-look.ts";
import { ownBranchOf } from "./work.ts";
import { Workspace } from "./workspace.ts";
import {
  gitFolderOf,
  readWorktreeRecord,
  type SeatContext,
  type WorktreeContext,
  worktreeContextOf,
} from "./worktree.ts";

/** A seat as its worktree sees it. */
export interface WorktreeOwner {
  folder: string;
  record: () => SeatRecord;
  envOf: (settings: Settings) => SeatEnv;
  isInService: (seatId: string) => boolean;
  emit: (event: SeatEvent) => void;
  /** Sets a standing warning, or takes it away. */
  warn: (subject: string, text: string | undefined) => void;
}

// In a huge repository, the last look is better than a command that hangs.
const PATIENCE_MS = 2000;
// One merge moves the base of every seat.
const looks = pLimit(4);

/** Makes, follows and removes one seat's worktree. For a seat without one it does nothing. */
export class SeatWorktree {
  /** Set once the seat is purged, since its stored look goes with its folder. */
  last: WorktreeStatus | undefined;
  readonly #seat: WorktreeOwner;
  readonly #inOrder = pLimit(1);
  readonly #workspace = new Workspace(new Landings());
  #taskIds: string[] = [];
  /** A tool may have changed files since the last look. */
  #isTouched = false;
  #isReleased = false;

  constructor(seat: WorktreeOwner) {
    this.#seat = seat;
  }

  /** To be called before each start, with the settings that are about to be tried. */
  async prepare(
    { settings, takesOver }: { settings: Settings; takesOver?: boolean },
    signal: AbortSignal,
  ): Promise<void> {
    const { warn } = this.#seat;
    const context = this.#siteFor(settings);
    if (context && !takesOver)
      await this.#inOrder(async () => {
        await this.#workspace.open(context, { branch: ownBranchOf(settings.spec.name), takesTip: false }, signal);
        await this.#lookIfChanged(() => context, this.#taskIds, true);
      });
    warn("worktree", (context && gapsIn(context).join(" ")) || undefined);
  }

  hear({ type, data }: SeatEvent): void {
    if (type === "task.focus") this.#taskIds = data.ids;
    if (!this.#seat.record().settings.spec.worktree) return;
    const isWriting = (type === "tool.started" || type === "tool.ended") && mayWrite(data.name);
    // What Pi did while it had no supervisor was never heard.
    if (isWriting || (type === "pi.started" && data.takenOver)) this.#isTouched = true;
    // A commit is noted at once, while it is known which task it is for. Mere edits wait for the end of the turn.
    if (isWriting && type === "tool.ended") void this.#queueLook(false);
    if (type === "seat.state" && data.state !== "working" && data.state !== "starting" && this.#isTouched)
      void this.#queueLook(true);
  }

  /** Brings the stored look up to date, if anything may have changed. It waits only a moment. */
  async refresh(): Promise<void> {
    const { settings, provisional } = this.#seat.record();
    if (settings.spec.worktree && !provisional) await within(PATIENCE_MS, this.#queueLook(true));
  }

  async release(): Promise<void> {
    const { settings, provisional } = this.#seat.record();
    if (!settings.spec.worktree) return;
    await this.#queueLook(true);
    this.#isReleased = true;
    const context = this.#siteFor(settings);
    const kept = context && (await this.#workspace.release(context, !provisional));
    const status = readLook(this.#seat.folder, settings.spec)?.status;
    this.last = status && { ...status, kept };
  }

  #queueLook(evenForEdits: boolean): Promise<void> {
    const taskIds = this.#taskIds;
    const context = (): WorktreeContext | undefined => this.#siteFor(this.#seat.record().settings);
    return this.#inOrder(() => this.#lookIfChanged(context, taskIds, evenForEdits));
  }

  async #lookIfChanged(
    findSite: () => WorktreeContext | undefined,
    taskIds: string[],
    evenForEdits: boolean,
  ): Promise<void> {
    const { folder, emit, warn } = this.#seat;
    try {
      const context = this.#isReleased ? undefined : findSite();
      const claim = context && readWorktreeRecord(context.folder);
      if (!context || claim?.owner !== context.seatId || !claim.isWhole || !gitFolderOf(context)) return;
      const [before, stamp] = [readLook(folder, context.spec), stampOf(context, claim)];
      if (stamp === before?.stamp && !(evenForEdits && this.#isTouched)) return;
      this.#isTouched = false;
      const status = await looks(() => lookAt(context, claim));
      const commits = await commitsSince(context, before?.status.head ?? "", status.head);
      if (commits.length > 0) emit({ type: "worktree.commits", data: { commits, taskIds } });
      replaceFile(lookFile(folder), JSON.stringify({ status, stamp }), { flush: false });
      warn("git", undefined);
    } catch (error) {
      this.#isTouched = true;
      warn("git", `What is shown of its worktree may be out of date. ${describe(error)}`);
    }
  }

  #siteFor(settings: Settings): SeatContext | undefined {
    const [{ spec }, { folder, emit, isInService }] = [settings, this.#seat];
    const context = spec.worktree && worktreeContextOf(this.#seat.record().id, spec, this.#seat.envOf(settings));
    return (
      context && {
        ...context,
        policy: () => policyOf(spec, folder, context.env),
        mark: markFor(folder),
        outputFolder: join(folder, "bodies"),
        isInService,
        tell: (text) => emit({ type: "worktree.step", data: { text } }),
        onRefused: (refusals) => emit({ type: "sandbox.refused", data: { refusals } }),
      }
    );
  }
}
