import { existsSync, mkdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import pLimit from "p-limit";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { whenFree } from "../base/lock.ts";
import { masked } from "../base/masking.ts";
import { digest } from "../base/text.ts";
import { runCheck, sweepCheck, type Verdict } from "../process/check.ts";
import { markFor } from "../process/tree.ts";
import { clearUnfinished, pointHead, writeFiles } from "./checkout.ts";
import { git } from "./git.ts";
import type { Checked } from "./landing-machine.ts";
import type { StoredLanding } from "./landing-record.ts";
import { findLocalFiles } from "./local-files.ts";
import { distinct, inRepository } from "./repository.ts";
import { commandIn, finishCheckout, forgetInstalled, isSetUp, runSetup, setupKey, sweep } from "./setup.ts";
import {
  contextAt,
  exclusively,
  forgetMissing,
  gitFolderOf,
  type SeatContext,
  type WorktreeContext,
} from "./worktree.ts";

const VERDICTS_KEPT = 100;

/** Stands for all that a verdict depends on, apart from the commit. */
export function checkKey({ spec, worktree }: WorktreeContext): string {
  return digest(
    JSON.stringify([
      spec.verify,
      worktree.setup,
      worktree.subfolder,
      spec.sandbox !== undefined,
      ...(worktree.copy ?? []),
    ]),
  );
}

/** Checks commits for one landing branch, one at a time, in checkouts that no agent works in. */
export class Gate {
  readonly #stored: StoredLanding;
  readonly #inOrder = pLimit(1);
  /** The checkouts in which nothing is left running from before a restart. */
  readonly #swept = new Set<string>();

  constructor(stored: StoredLanding) {
    this.#stored = stored;
  }

  hasPassed(context: WorktreeContext, commit: string): boolean {
    return context.spec.verify === undefined || this.#stored.now.passed.includes(`${commit} ${checkKey(context)}`);
  }

  /** A check that fails runs once more, again in a clean checkout. `subject` names the file that gets its output. */
  async check(context: SeatContext, commit: string, subject: string, signal: AbortSignal): Promise<Checked> {
    if (this.hasPassed(context, commit)) return { kind: "passed", wasFlaky: false };
    return whenFree(this.#inOrder, signal, async () => {
      if (this.hasPassed(context, commit)) return { kind: "passed", wasFlaky: false };
      const file = join(context.outputFolder, `check-${digest(subject)}.txt`);
      const first = await this.#run(context, commit, file, signal);
      const { command, verdict, isSetup } = first.verdict.passed
        ? first
        : await this.#run(context, commit, file, signal);
      if (!verdict.passed) {
        const { output, failedTests, hasStarted } = verdict;
        return {
          kind: hasStarted && !isSetup ? "failed" : "unstarted",
          command,
          output: masked(output),
          file,
          failedTests,
        };
      }
      this.#stored.update({
        passed: [...this.#stored.now.passed, `${commit} ${checkKey(context)}`].slice(-VERDICTS_KEPT),
      });
      return { kind: "passed", wasFlaky: !first.verdict.passed };
    });
  }

  /** Removes its checkouts, which hold no work. */
  remove(context: SeatContext): Promise<void> {
    return this.#inOrder(async () => {
      for (const folder of this.#stored.now.gates) await removeCheckout(context, gateAt(context, folder));
      this.#stored.update({ gates: [] });
    });
  }

  async #run(
    context: SeatContext,
    commit: string,
    outputFile: string,
    signal: AbortSignal,
  ): Promise<{ command: string; verdict: Verdict; isSetup: boolean }> {
    const gate = { ...gateAt(context, gateFolder(context)), signal };
    this.#stored.update({ gates: distinct([...this.#stored.now.gates, gate.folder]) });
    if (!this.#swept.has(gate.folder)) await sweepCheck(gate.mark);
    this.#swept.add(gate.folder);
    await checkOut(context, gate, commit, signal);
    const key = await setupKey(inRepository(context), context, commit);
    const local = await findLocalFiles(context);
    const failure = isSetUp(gate, key)
      ? undefined
      : await runSetup(gate, { key, files: commit, local, outputFile }, signal);
    if (failure) return { command: context.worktree.setup ?? "", verdict: failure, isSetup: true };
    await finishCheckout(gate, { head: commit, files: commit, local }, signal);
    const command = context.spec.verify ?? "";
    const verdict = await runCheck({ ...commandIn(gate, command), outputFile }, signal);
    if (!verdict) throw signal.reason;
    return { command, verdict, isSetup: false };
  }
}

/** Seats share a checkout only if they install the same things, and under the same rules. */
function gateFolder(context: WorktreeContext): string {
  const { branch, worktree, spec } = context;
  const key = [inRepository(context).folder, branch, worktree.setup, worktree.subfolder, spec.sandbox !== undefined];
  return join(dirname(worktree.parent), "gates", digest(JSON.stringify([...key, ...(worktree.copy ?? [])])));
}

/** It has a mark of its own, since the seat's processes are ended whenever its Pi is. */
function gateAt(context: SeatContext, folder: string): SeatContext {
  return { ...contextAt(context, folder), mark: markFor(folder), tell: () => undefined };
}

/** Whatever a kill or a check has done to the checkout, making it anew cures. */
async function checkOut(context: SeatContext, gate: SeatContext, commit: string, signal: AbortSignal): Promise<void> {
  const fill = async (): Promise<void> => {
    clearUnfinished(gate);
    await pointHead(gate, { commit });
    await writeFiles(gate, commit);
    await sweep(gate);
  };
  const isFilled =
    gitFolderOf(gate) !== undefined &&
    (await fill().then(
      () => true,
      () => false,
    ));
  if (isFilled) return;
  signal.throwIfAborted();
  await removeCheckout(context, gate);
  await exclusively(gate.folder, () =>
    git(
      { ...inRepository(context), mark: gate.mark },
      "worktree",
      "add",
      "--quiet",
      "--no-checkout",
      "--detach",
      gate.folder,
      commit,
    ),
  );
  await fill();
}

async function removeCheckout(context: SeatContext, gate: SeatContext): Promise<void> {
  const repository = inRepository(context).folder;
  mkdirSync(dirname(gate.folder), PRIVATE_FOLDER);
  forgetInstalled(gate);
  await rm(gate.folder, { recursive: true, force: true });
  if (existsSync(repository)) await exclusively(gate.folder, () => forgetMissing(gate, repository));
}
