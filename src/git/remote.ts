// The remote of a landing branch, for seats with `push`. Its branch is the real one, and ours only mirrors it.
import pLimit from "p-limit";
import { CannotStart, Failure, problemOf } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { isFolder } from "../base/files.ts";
import { whenFree } from "../base/lock.ts";
import { learnSecrets, masked, secretsInAddress } from "../base/masking.ts";
import { doubling, runningTime, timeLimit } from "../base/time.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor, reap } from "../process/tree.ts";
import { isInBase } from "./base.ts";
import { TASK_TRAILER } from "./candidate.ts";
import { commitOf, git, gitAnswer, type GitContext } from "./git.ts";
import type { Standing, StoredLanding } from "./landing-record.ts";
import { lfsIdsIn } from "./lfs.ts";
import { contains, distinct, headRef, inRepository, readRefs, shortRef, updateRefs } from "./repository.ts";
import { SET } from "./work.ts";
import type { SeatContext } from "./worktree.ts";

/**
 * Below these, a landing branch's name gives the remote's tip and base as we last saw them. A fetch into refs/remotes
 * would defeat the person's own `push --force-with-lease`.
 */
export const REMOTE_TIP = "refs/cotal-pi/remote-tip/";
export const REMOTE_BASE = "refs/cotal-pi/remote-base/";

/** The remote cannot be reached, refuses, or cannot be mirrored. */
export class RemoteTrouble extends CannotStart {}
/** Another host was quicker. */
export class RemoteMoved extends Error {}

const LIST_LIMIT_MS = 30_000;
const TRANSFER_LIMIT_MS = 600_000;
const FIRST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 60_000;
// A hook is the project's code, which an agent may have edited, and it would run with the person's credentials.
const NO_HOOKS = ["-c", "core.hooksPath=/dev/null"];
const FETCH = "--quiet --refmap= --no-write-fetch-head --no-tags --no-prune --no-recurse-submodules --no-auto-gc";
const PUSH = "--quiet --no-verify --no-follow-tags --recurse-submodules=no";

/** When to try again what needs the remote. The pause grows with each try that did not help. */
export class Pause {
  #tries = 0;
  #dueAt = -Infinity;

  get isOver(): boolean {
    return runningTime() >= this.#dueAt;
  }

  begin(): this {
    this.#dueAt = runningTime() + doubling(FIRST_PAUSE_MS, this.#tries++, LONGEST_PAUSE_MS);
    return this;
  }
}

export class Remote {
  readonly #stored: StoredLanding;
  readonly #inOrder = pLimit(1);

  constructor(stored: StoredLanding) {
    this.#stored = stored;
  }

  /** Notes where the seat pushes, and says why it must not land if others push the branch elsewhere. */
  disagreement({ seatId, worktree: { push }, branch, isInService }: SeatContext): string | undefined {
    const others = Object.entries(this.#stored.now.pushes).filter(([id]) => id !== seatId && isInService(id));
    const pushes = { ...this.#stored.now.pushes, [seatId]: push };
    const kept = [...others.map(([id]) => id), seatId].sort().flatMap((id) => (pushes[id] ? [[id, pushes[id]]] : []));
    this.#stored.update({ pushes: Object.fromEntries(kept) });
    const [, theirs] = others.find(([, remote]) => remote !== push) ?? [];
    return (
      theirs && `Another seat pushes ${branch} to ${theirs}. Seats that share a branch need the same "push" setting.`
    );
  }

  /** Fetches the remote's tip and base, and moves no branch. It takes one connection while neither has changed. */
  async fetch(context: SeatContext, signal: AbortSignal): Promise<void> {
    await whenFree(this.#inOrder, signal, () => this.#fetch(context, signal));
  }

  /** The compare-and-swap: git refuses a push that would drop a commit. */
  push(context: SeatContext, from: string, to: string, signal: AbortSignal): Promise<void> {
    const { branch } = context;
    return whenFree(this.#inOrder, signal, async () => {
      await this.#refuseUnpublished(context, from, to);
      // A push would also go through on a branch that was set back or deleted during the check, and undo that.
      if ((await this.#fetch(context, signal)) !== from) throw new RemoteMoved();
      // Git LFS would send its content from a hook, and none runs here.
      if ((await lfsIdsIn(inRepository(context), [to], [from])).length > 0)
        await connect(
          context,
          ["lfs", "pre-push"],
          [],
          signal,
          `${headRef(branch)} ${to} ${headRef(branch)} ${from}\n`,
        );
      try {
        await connect(context, ["push", ...PUSH.split(" ")], [`${to}:${headRef(branch)}`], signal);
      } catch (error) {
        // Only the remote can tell a refusal from a lost race, and from an answer that was lost.
        const now = await this.#fetch(context, signal).catch((cause: unknown) => {
          // It is no refusal, since the remote may have the commit.
          throw cause instanceof RemoteTrouble ? Failure.of(problemOf(cause), { cause }) : cause;
        });
        if (await contains(inRepository(context), [now], to)) return;
        throw now === from ? error : new RemoteMoved();
      }
      await updateRefs(inRepository(context), "push", { ref: REMOTE_TIP + branch, to });
    });
  }

  /** Sets our branch to what was fetched. Commits that only we have are never dropped. */
  async mirror(context: SeatContext, { repository, tip, base, wanted }: Standing): Promise<void> {
    const { branch, worktree } = context;
    const { mirrored, madeFor, followed } = this.#stored.now;
    const localBase = this.#stored.now.base && (await commitOf(repository, this.#stored.now.base));
    const holders = tip && !(await contains(repository, [wanted], tip)) ? distinct([wanted, base, localBase]) : [];
    let isLost = holders.length > 0;
    for (const holder of holders) isLost &&= !(await isInBase(repository, { tip, base: holder, followed }));
    if (isLost && tip !== mirrored)
      throw trouble(
        `${branch} has commits here that ${worktree.push} lacks, and only you may publish them. Push that branch, or rename it.`,
      );
    const aside = `${branch}-before-${tip.slice(0, 8)}`;
    await updateRefs(
      repository,
      "mirror",
      ...(isLost ? [{ ref: headRef(aside), to: tip }] : []),
      { ref: headRef(branch), to: wanted, from: tip },
      // The base is taken as it is. Anything else is someone's move, which is checked before we build on it.
      ...(wanted === base || tip === "" ? [{ ref: SET + branch, to: base }] : []),
    );
    this.#stored.update({
      mirrored: wanted,
      red: undefined,
      madeFor: tip ? madeFor : context.seatId,
    });
    if (isLost) context.tell(`Someone has taken commits off ${branch} on ${worktree.push}. They are kept on ${aside}.`);
  }

  /** Gives what a task would build on: the remote's tip, or its base while it has no such branch. */
  async #fetch(context: SeatContext, signal: AbortSignal): Promise<string> {
    const [repository, { branch, worktree }] = [inRepository(context), context];
    const names = { tip: headRef(branch), base: this.#stored.now.base ?? "HEAD" };
    const lines = (await connect(context, ["ls-remote"], Object.values(names), signal)).split("\n");
    const listed = (name: string): string | undefined =>
      lines.find((line) => line.endsWith(`\t${name}`))?.split("\t")[0];
    const [tip, base] = [listed(names.tip), listed(names.base)];
    const seen = await readRefs(repository, REMOTE_TIP + branch, REMOTE_BASE + branch);
    if (!base)
      throw trouble(`${worktree.push} has no branch ${shortRef(names.base)}, which ${branch} starts from. Push it.`);
    const changed = [
      { name: names.tip, ref: REMOTE_TIP + branch, to: tip },
      { name: names.base, ref: REMOTE_BASE + branch, to: base },
    ].filter(({ ref, to }) => seen.get(ref)?.commit !== to);
    const wanted = distinct(changed.map(({ name, to }) => to && name));
    if (wanted.length > 0) await connect(context, ["fetch", ...FETCH.split(" ")], wanted, signal);
    const commits = distinct(changed.map(({ to }) => to));
    for (const commit of commits)
      if (!(await commitOf(repository, commit))) throw trouble(`${worktree.push} was rewritten during a fetch.`);
    // A checkout would fetch that content itself, but it has no credentials, and in the sandbox no way out.
    if (commits.length > 0 && (await lfsIdsIn(repository, commits, ["--branches"])).length > 0)
      await connect(context, ["lfs", "fetch"], commits, signal);
    if (changed.length > 0) await updateRefs(repository, "fetch", ...changed);
    return tip ?? base;
  }

  /** An agent may have merged the person's own branch into its work. */
  async #refuseUnpublished(context: SeatContext, from: string, to: string): Promise<void> {
    const [repository, { base }] = [inRepository(context), this.#stored.now];
    const local = base && (await commitOf(repository, base));
    if (!base || !local) return;
    const shared = await gitAnswer(repository, "merge-base", "--all", local, to);
    for (const commit of distinct(shared.stdout.split("\n")))
      if (!(await contains(repository, [from, REMOTE_BASE + context.branch], commit)))
        throw trouble(
          `The work has merged commits of your ${shortRef(base)} that ${context.worktree.push} lacks, and only you may publish them. Push ${shortRef(base)}, or cancel the task.`,
        );
  }
}

/** The commit that some host has pushed for this task, or "". The base may have it, if the branch was merged since. */
export async function findPushed({ repository, wanted, base }: Standing, trailers: readonly string[]): Promise<string> {
  const trailer = trailers.find((line) => line.startsWith(TASK_TRAILER));
  if (!trailer) return "";
  const line = `^${trailer.replace(/[.*[\]^$\\]/g, "\\$&")}$`;
  // The date spares a walk through the whole of a long history.
  const flags = ["--basic-regexp", `--grep=${line}`, "--since=1.year.ago", "-1"];
  for (const commit of distinct([wanted, base])) {
    const found = await git(repository, "rev-list", ...flags, commit, "--");
    if (found) return found;
  }
  return "";
}

export async function requireRemote(context: SeatContext): Promise<void> {
  const { push = "", checkout } = context.worktree;
  const repository = inRepository(context);
  const refusal = (message: string): CannotStart => new CannotStart("worktree_failed", message, { option: "push" });
  const remotes = distinct((await git(repository, "remote")).split("\n"));
  const advice = remotes.length > 0 ? `It has ${remotes.join(", ")}.` : `Add one with "git remote add".`;
  if (!remotes.includes(push)) throw refusal(`${checkout} has no remote named ${push}. ${advice}`);
}

/** Its URLs to fetch from and to push to. From now on a credential in them is masked, also where an agent prints it. */
async function urlsOf(repository: GitContext, remote: string): Promise<string[]> {
  const lines = (await git(repository, "remote", "--verbose")).split("\n");
  const urls = lines.flatMap((line) => {
    const [, name, url = ""] = /^(.*?)\t(.*) \((?:fetch|push)\)/.exec(line) ?? [];
    return name === remote ? url : [];
  });
  if (urls.length === 0) throw trouble(`The repository no longer has a remote named ${remote}. Add it again.`);
  learnSecrets(urls.flatMap(secretsInAddress));
  return urls;
}

/** The one place where git gets the person's credentials. */
async function connect(
  context: SeatContext,
  command: string[],
  refs: string[],
  given: AbortSignal,
  input?: string,
): Promise<string> {
  const { push = "", checkout } = context.worktree;
  // A remote may be a path such as ../remote.git, which starts from the checkout.
  const cwd = isFolder(checkout) ? checkout : undefined;
  const repository = { ...inRepository(context), cwd, env: context.pushEnv ?? context.env };
  const [url = "", pushUrl = ""] = await urlsOf(repository, push);
  const isPush = command.some((word) => word.endsWith("push"));
  // Where a remote pushes to another place than it fetches from, as to a fork, that place has the branch.
  const address = isPush || url === pushUrl ? push : pushUrl;
  const mark = markFor(`${context.mark} remote`);
  const signal = AbortSignal.any([given, timeLimit(command[0] === "ls-remote" ? LIST_LIMIT_MS : TRANSFER_LIMIT_MS)]);
  // An ssh that hangs outlives its git, and would keep its output open.
  const sweeps: Promise<unknown>[] = [];
  const sweep = (): void => void sweeps.push(reap(SEAT_MARKER, new Set([mark])));
  signal.addEventListener("abort", sweep);
  try {
    return await git({ ...repository, mark, signal, input }, ...NO_HOOKS, ...command, "--", address, ...refs);
  } catch (error) {
    given.throwIfAborted();
    const what = isPush ? `${push} has refused the push` : `${push} cannot be reached`;
    throw trouble(`${what}, so nothing can land on ${context.branch} for now.\n${gitSaid(error)}`);
  } finally {
    signal.removeEventListener("abort", sweep);
    await Promise.all(sweeps);
  }
}

/** Git's own words, without the user and the password of any address, which may be too short to be masked. */
function gitSaid(error: unknown): string {
  const lines = masked(describe(error).replace(/(?<=:\/\/)\S*@/g, ""))
    .replace(/^git \S+ failed in .*?: /, "")
    .split(/[\r\n]+/);
  return distinct(
    lines.map((line) => (/^hint:|^remote:( error:)? *$|askpass response/.test(line) ? "" : line.trim())),
  ).join("\n");
}

function trouble(message: string): RemoteTrouble {
  return new RemoteTrouble("worktree_failed", message);
}
