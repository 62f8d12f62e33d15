import { existsSync, mkdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import { PRIVATE_FOLDER, readTrimmed } from "../base/files.ts";
import { whenFree } from "../base/lock.ts";
import { masked } from "../base/masking.ts";
import { digest } from "../base/text.ts";
import { runCheck, sweepCheck, type Verdict } from "../process/check.ts";
import type { SandboxPolicy } from "../process/sandbox/policy.ts";
import { markFor } from "../process/tree.ts";
import { clearUnfinished, pointHead } from "./checkout.ts";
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

interface Run {
  command: string;
  verdict: Verdict;
  isSetup: boolean;
}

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

/** Checks commits for one landing branch, in checkouts that no agent works in. */
export class Gate {
  readonly #stored: StoredLanding;
  /** Checks wait here for a checkout, by the first of those that they may use. */
  readonly #queues = new Map<string, LimitFunction>();
  /** The check that runs in each checkout. */
  readonly #running = new Map<string, Promise<Checked>>();
  /** The checkouts in which nothing is left running from before a restart. */
  readonly #swept = new Set<string>();

  constructor(stored: StoredLanding) {
    this.#stored = stored;
  }

  hasPassed(context: WorktreeContext, commit: string): boolean {
    return context.spec.verify === undefined || this.#stored.now.passed.includes(`${commit} ${checkKey(context)}`);
  }

  /** How many checks may run at once. Without the sandbox they would share the machine's ports. */
  windowOf({ spec, isInService }: SeatContext): number {
    return spec.sandbox ? Math.max(this.#stored.now.seats.filter(isInService).length, 1) : 1;
  }

  /** A check that fails runs once more, again in a clean checkout. `subject` names the file that gets its output. */
  async check(context: SeatContext, commit: string, subject: string, signal: AbortSignal): Promise<Checked> {
    if (this.hasPassed(context, commit)) return { kind: "passed", wasFlaky: false };
    const first = gateFolder(context);
    const queue = this.#queues.get(first) ?? pLimit(1);
    this.#queues.set(first, queue);
    queue.concurrency = this.windowOf(context);
    return whenFree(queue, signal, () => {
      // Each checkout costs a setup, so another is made only while all are in use.
      let folder = first;
      for (let nth = 2; this.#running.has(folder); nth++) folder = `${first}-${nth}`;
      const file = join(context.outputFolder, `check-${digest(subject)}.txt`);
      const checking = this.#judge(context, folder, commit, file, signal).finally(() => this.#running.delete(folder));
      this.#running.set(folder, checking);
      return checking;
    });
  }

  /** Removes its checkouts, which hold no work. */
  async remove(context: SeatContext): Promise<void> {
    while (this.#running.size > 0) await Promise.allSettled(this.#running.values());
    for (const folder of this.#stored.now.gates) await removeCheckout(context, gateAt(context, folder));
    this.#stored.update({ gates: [] });
  }

  async #judge(
    context: SeatContext,
    folder: string,
    commit: string,
    file: string,
    signal: AbortSignal,
  ): Promise<Checked> {
    if (this.hasPassed(context, commit)) return { kind: "passed", wasFlaky: false };
    const run = (): Promise<Run> => this.#run(context, folder, commit, file, signal);
    const first = await run();
    const { command, verdict, isSetup } = first.verdict.passed ? first : await run();
    if (!verdict.passed) {
      const { output, failedTests, hasStarted } = verdict;
      const kind = hasStarted && !isSetup ? "failed" : "unstarted";
      return { kind, command, output: masked(output), file, failedTests };
    }
    this.#stored.update({
      passed: [...this.#stored.now.passed, `${commit} ${checkKey(context)}`].slice(-VERDICTS_KEPT),
    });
    return { kind: "passed", wasFlaky: !first.verdict.passed };
  }

  async #run(
    context: SeatContext,
    folder: string,
    commit: string,
    outputFile: string,
    signal: AbortSignal,
  ): Promise<Run> {
    const gate = { ...gateAt(context, folder), signal };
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
  const gate = contextAt(context, folder);
  // Checks of one seat run at once, and one must not pass on what another has put in /tmp.
  const policy = (): SandboxPolicy | undefined => {
    const own = gate.policy?.();
    if (own) mkdirSync(tmpOf(folder), PRIVATE_FOLDER);
    return own && { ...own, tmp: tmpOf(folder) };
  };
  return { ...gate, policy, mark: markFor(folder), commandMark: markFor(folder), tell: () => undefined };
}

function tmpOf(folder: string): string {
  return `${folder}.tmp`;
}

/** Whatever a kill or a check has done to the checkout, making it anew cures. */
async function checkOut(context: SeatContext, gate: SeatContext, commit: string, signal: AbortSignal): Promise<void> {
  const fill = async (): Promise<void> => {
    clearUnfinished(gate);
    // A reset would move a branch that a check has switched to.
    const isDetached = /^[\da-f]+$/.test(readTrimmed(join(gitFolderOf(gate) ?? "", "HEAD")));
    if (!isDetached) await pointHead(gate, { commit });
    await git(gate, "reset", "--hard", "--no-recurse-submodules", commit, "--");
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
  for (const folder of [gate.folder, tmpOf(gate.folder)]) await rm(folder, { recursive: true, force: true });
  if (existsSync(repository)) await exclusively(gate.folder, () => forgetMissing(gate, repository));
}
