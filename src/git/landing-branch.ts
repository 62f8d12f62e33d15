// Looks after a landing branch between landings: who may use it, how it follows its base, and when it is removed.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { CannotStart, type Problem } from "../api/errors.ts";
import { realPlace } from "../base/files.ts";
import { counted } from "../base/text.ts";
import { BRANCH_PREFIX } from "../config/checkout.ts";
import { branchIsGone, isInBase, mergeBase, type Sides } from "./base.ts";
import { checkKey, type Gate } from "./gate.ts";
import { commitOf, git, type GitContext } from "./git.ts";
import type { CheckFailure } from "./landing-machine.ts";
import { type Hold, rivalTeam, type Standing, type StoredLanding } from "./landing-record.ts";
import { type Remote, REMOTE_BASE, REMOTE_TIP } from "./remote.ts";
import {
  commitTree,
  contains,
  distinct,
  headRef,
  inRepository,
  readRefs,
  type RefUpdate,
  shortRef,
  updateRefs,
} from "./repository.ts";
import { treeOf } from "./snapshot.ts";
import { SET } from "./work.ts";
import { readWorktreeRecord, type SeatContext } from "./worktree.ts";

const FORMER_TIPS_KEPT = 20;
const OUR_BRANCH = /^refs\/heads\/cotal(?:-\w+)?\//;

export class LandingBranch {
  /** The tip when it was last read or moved. */
  lastTip = "";
  readonly #stored: StoredLanding;
  readonly #gate: Gate;
  readonly #remote: Remote;

  constructor(stored: StoredLanding, gate: Gate, remote: Remote) {
    this.#remote = remote;
    this.#stored = stored;
    this.#gate = gate;
  }

  async read(context: SeatContext): Promise<Standing> {
    const [repository, own, { push }] = [inRepository(context), headRef(context.branch), context.worktree];
    const [base, fetched] = push
      ? [REMOTE_BASE + context.branch, REMOTE_TIP + context.branch]
      : [this.#stored.now.base, own];
    const refs = await readRefs(repository, own, SET + context.branch, base, fetched);
    const at = (ref = ""): string => refs.get(ref)?.commit ?? "";
    const checkedOutIn = refs.get(own)?.checkedOutIn ?? "";
    this.lastTip = at(own);
    return {
      repository,
      tip: at(own),
      set: at(SET + context.branch),
      base: base === own ? "" : at(base),
      wanted: at(fetched) || (push && at(base)) || at(own),
      checkedOutIn,
    };
  }

  /** Lets a seat land here, or says why it must not. */
  async join(context: SeatContext): Promise<void> {
    const { seatId, spec, branch } = context;
    const record = this.#stored.now;
    if (record.seats.includes(seatId)) return;
    const { repository, tip, set, base, checkedOutIn } = await this.read(context);
    if (isPersons(context, checkedOutIn))
      throw new CannotStart(
        "worktree_failed",
        `The branch ${branch} is already checked out in ${checkedOutIn}, so nothing can land on it. Switch to another there, or land on another branch.`,
      );
    const others = record.seats.filter(context.isInService);
    const holdsWork = record.team !== undefined && tip !== "" && !(base && (await isInBase(repository, { tip, base })));
    const rival = rivalTeam(record, context, { isInUse: others.length > 0, holdsWork });
    if (rival)
      throw new CannotStart(
        "worktree_failed",
        `The branch ${branch} belongs to the team of ${rival}. Give this team a branch of its own with "land", or merge that team's work and retire it.`,
      );
    // Whoever starts the first seat after deleting the branch means to begin anew.
    if (tip === "" && set !== "" && others.length === 0)
      await updateRefs(repository, "begin anew", { ref: SET + branch, to: undefined });
    const given = readWorktreeRecord(context.folder)?.base;
    // Work that waits to be merged keeps the base that it was made for.
    const keepsBase =
      others.length > 0 ||
      given === record.base ||
      (base !== "" && tip !== "" && !(await isInBase(repository, { tip, base })));
    const origin = keepsBase ? {} : { base: given, followed: undefined, absorbed: undefined };
    this.#stored.update({ ...origin, seats: [...others, seatId], team: spec.team ?? record.team });
  }

  /** Whether `follow` would find nothing to do. */
  isSettled(context: SeatContext, standing: Standing): boolean {
    const { tip, set, base, checkedOutIn } = standing;
    const { hold, followed } = this.#stored.now;
    if (tip === "" || (hold?.cause === "remote" && checkedOutIn === "")) return false;
    if (tip !== standing.wanted && checkedOutIn === "") return false;
    if (checkedOutIn !== "" || (tip === set && (base === "" ? !this.#namesBase(context) : base === followed)))
      return true;
    return (hold?.cause === "base" || hold?.cause === "moved") && isAsHeld(hold, context, standing);
  }

  /** Makes the branch, checks what someone else has put on it, and follows the base. Says why tasks must wait, if they must. */
  async follow(
    context: SeatContext,
    standing: Standing,
    signal: AbortSignal,
  ): Promise<Pick<Hold, "cause" | "problem"> | undefined> {
    const { repository, tip, set, base } = standing;
    const { branch } = context;
    if (base === "" && this.#namesBase(context) && (await this.#replaceBase(context, repository)))
      return this.follow(context, await this.read(context), signal);
    if (tip === "") {
      const start = base || (readWorktreeRecord(context.folder)?.start ?? "");
      if (set && !(await isInBase(repository, await this.#sides({ ...standing, tip: set, base: start })))) {
        const message = branchIsGone(branch, set, base ? this.#baseName(context) : start.slice(0, 12));
        return { cause: "moved", problem: { code: "needs_person", message } };
      }
      await this.move(context, standing, start, "make", signal);
      this.#stored.update({ followed: base || undefined, madeFor: context.seatId });
      return undefined;
    }
    const sides = base ? await this.#sides(standing) : undefined;
    if (sides && (await isInBase(repository, sides))) {
      const { formerTips, absorbed } = this.#stored.now;
      const hadWork = tip !== sides.followed && tip !== base;
      if (hadWork) this.#stored.update({ formerTips: [...formerTips, tip].slice(-FORMER_TIPS_KEPT) });
      await this.move(context, standing, await this.#freshTip(context, standing), "start afresh", signal);
      this.#stored.update({ followed: base, absorbed: tip === sides.followed ? absorbed : { tip, by: base } });
      return undefined;
    }
    if (tip !== set) {
      // A branch that we have never set is taken as it is, like a base.
      const isBase = base !== "" && (await treeOf(repository, tip)) === (await treeOf(repository, base));
      const verdict = set && !isBase ? await this.#gate.check(context, tip, branch, signal) : undefined;
      if (verdict && verdict.kind !== "passed")
        return {
          cause: "moved",
          problem: failing(`Someone has moved ${branch}, and it no longer passes its check. Put it right.`, verdict),
        };
      await this.move(context, standing, tip, "take as it is", signal);
    }
    if (!sides) return undefined;
    if (!(await contains(repository, [tip], base))) {
      const name = this.#baseName(context);
      const merged = await mergeBase(repository, sides, `Merge ${name} into ${branch}`);
      const advice = `Merge ${branch} into ${name} yourself, and it starts afresh from there.`;
      if ("conflicts" in merged)
        return {
          cause: "base",
          problem: {
            code: "needs_person",
            message: `${name} conflicts with ${branch} in ${merged.conflicts.join(", ")}. ${advice}`,
          },
        };
      const verdict = await this.#gate.check(context, merged.commit, branch, signal);
      if (verdict.kind !== "passed")
        return {
          cause: "base",
          problem: failing(
            `${branch} fails its check once ${name} is merged into it. Put ${name} right. Or: ${advice}`,
            verdict,
          ),
        };
      await this.move(context, standing, merged.commit, "follow the base", signal);
    }
    this.#stored.update({ followed: base });
    return undefined;
  }

  /**
   * The compare-and-swap. A check takes long, so it looks once more whether someone has checked the branch out.
   * Git makes the updates in order, so a kill never leaves those `after` made without the move.
   */
  async move(
    context: SeatContext,
    { tip }: { tip: string },
    to: string,
    reason: string,
    signal: AbortSignal,
    after: RefUpdate[] = [],
  ): Promise<void> {
    const { repository, checkedOutIn } = await this.read(context);
    if (checkedOutIn && to !== tip) throw CannotStart.of(checkedOut(context, checkedOutIn));
    const pushes = context.worktree.push !== undefined && to !== tip;
    if (pushes) await this.#remote.push(context, tip, to, signal);
    await updateRefs(
      repository,
      reason,
      { ref: headRef(context.branch), to, from: tip },
      { ref: SET + context.branch, to },
      ...after,
    );
    this.lastTip = to;
    if (to !== tip) this.#stored.update({ red: undefined, mirrored: pushes ? to : undefined });
  }

  /** Whether a commit that was about to land did so, also if the branch has since started afresh. */
  async hasLanded({ repository, tip, wanted }: Standing, commit: string): Promise<boolean> {
    if (!(await commitOf(repository, commit))) return false;
    const tips = distinct([tip, wanted, ...this.#stored.now.formerTips]);
    return (await git(repository, "rev-list", "-1", "--ignore-missing", commit, "--not", ...tips, "--")) === "";
  }

  /** The last seat to leave removes a branch of ours that holds no work. Says what it kept. */
  async leave(context: SeatContext, hasStarted: boolean): Promise<string | undefined> {
    const { seatId, branch } = context;
    const seats = this.#stored.now.seats.filter((id) => id !== seatId);
    this.#stored.update({ seats });
    if (seats.some(context.isInService)) return undefined;
    await this.#gate.remove(context);
    if (!existsSync(inRepository(context).folder)) {
      this.#stored.remove();
      return undefined;
    }
    const { repository, tip, base, checkedOutIn } = await this.read(context);
    const { madeFor, followed } = this.#stored.now;
    const isOurs = hasStarted ? madeFor !== undefined || branch.startsWith(BRANCH_PREFIX) : madeFor === seatId;
    if (tip && isOurs) {
      // Another branch of ours does not count, since that one may be thrown away too.
      const ours = [`${BRANCH_PREFIX}*`, "cotal-task/*", "cotal-seat/*", branch].map((glob) => `--exclude=${glob}`);
      const range = [
        tip,
        "--not",
        ...distinct([readWorktreeRecord(context.folder)?.start, tip === followed ? tip : ""]),
        ...ours,
        "--branches",
        "--",
      ];
      const count = Number(await git(repository, "rev-list", "--count", "--ignore-missing", ...range));
      if (count > 0 && !(base && (await isInBase(repository, { tip, base }))))
        return `Kept the branch ${branch}, because it has ${counted(count, "unmerged commit")}.`;
      if (checkedOutIn) return `Kept the branch ${branch}, because it is checked out in ${checkedOutIn}.`;
    }
    const own = tip && isOurs ? [{ ref: headRef(branch), to: undefined, from: tip }] : [];
    await updateRefs(
      repository,
      "remove",
      ...own,
      ...[SET, REMOTE_TIP, REMOTE_BASE].map((prefix) => ({ ref: prefix + branch, to: undefined })),
    );
    this.#stored.remove();
    return undefined;
  }

  /** A remote's branch is never rewritten, so there a merge whose files are those of the base takes the place of the base. */
  async #freshTip(context: SeatContext, { repository, tip, base }: Standing): Promise<string> {
    if (!context.worktree.push || (await contains(repository, [base], tip))) return base;
    if (
      (await contains(repository, [tip], base)) &&
      (await treeOf(repository, tip)) === (await treeOf(repository, base))
    )
      return tip;
    return commitTree(repository, base, [tip, base], `Start ${context.branch} afresh from ${this.#baseName(context)}`);
  }

  /** Whether it follows a branch of this repository. */
  #namesBase({ branch, worktree }: SeatContext): boolean {
    const { base } = this.#stored.now;
    return base !== undefined && base !== headRef(branch) && worktree.push === undefined;
  }

  /** For a base that has been renamed, or merged and deleted. The branch that the person is on takes its place, if it has its commits. */
  async #replaceBase(context: SeatContext, repository: GitContext): Promise<boolean> {
    const [gone, { followed }] = [this.#baseName(context), this.#stored.now];
    const checkout = { ...context, folder: context.worktree.checkout };
    const base = existsSync(join(checkout.folder, ".git"))
      ? await git(checkout, "symbolic-ref", "--quiet", "HEAD")
      : "";
    const head =
      base && base !== headRef(context.branch) && !OUR_BRANCH.test(base) && (await commitOf(repository, base));
    const tip = followed && (await commitOf(repository, followed));
    const isHeir = head && tip && (await isInBase(repository, { tip, base: head }));
    if (isHeir) this.#stored.update({ base });
    context.tell(
      isHeir
        ? `${gone} is gone, so ${context.branch} follows ${shortRef(base)} from now on.`
        : `${gone} is gone, so ${context.branch} gets none of your new commits. Make a branch of that name again.`,
    );
    return Boolean(isHeir);
  }

  #baseName({ worktree: { push } }: SeatContext): string {
    return (push ? `${push}/` : "") + shortRef(this.#stored.now.base ?? "HEAD");
  }

  /** If the base has lost work that it once took from us, its earlier commits are no longer just the person's to drop. */
  async #sides({ repository, tip, base }: Standing): Promise<Sides> {
    const { followed, absorbed } = this.#stored.now;
    const has = async (holder: string, commit: string): Promise<boolean> =>
      holder === commit ||
      ((await commitOf(repository, commit)) !== "" && (await contains(repository, [holder], commit)));
    const hasKeptWork = async ({ tip: work, by }: { tip: string; by: string }): Promise<boolean> =>
      (await has(base, by)) ||
      ((await commitOf(repository, work)) !== "" && (await isInBase(repository, { tip: work, base })));
    const isUsable = followed && (await has(tip, followed)) && (!absorbed || (await hasKeptWork(absorbed)));
    return { tip, base, followed: isUsable ? followed : undefined };
  }
}

/** Another seat's command is no change of command. */
export function isAsHeld(hold: Hold, context: SeatContext, { tip, base }: Standing): boolean {
  const isSameCheck =
    hold.key === checkKey(context) || (hold.seatId !== context.seatId && context.isInService(hold.seatId));
  return hold.tip === tip && hold.base === base && isSameCheck;
}

/** An agent that has checked the branch out gives it up at the end of its turn. */
export function isPersons({ worktree }: SeatContext, checkedOutIn: string): boolean {
  return checkedOutIn !== "" && dirname(dirname(checkedOutIn)) !== realPlace(dirname(worktree.parent));
}

export function checkedOut({ branch }: SeatContext, folder: string): Problem {
  return {
    code: "worktree_failed",
    message: `Nothing can land while ${branch} is checked out in ${folder}. Switch to another branch there.`,
  };
}

export function failing(text: string, { command, output }: CheckFailure): Problem {
  return { code: "needs_person", message: `${text}\n$ ${command}\n${output}` };
}
