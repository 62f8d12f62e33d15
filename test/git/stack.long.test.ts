// Several candidates at the gate at once, each stacked on those ahead of it.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { within } from "../../src/base/time.ts";
import { git as ourGit } from "../../src/git/git.ts";
import { revert } from "../../src/git/revert.ts";
import { SEAT_MARKER } from "../../src/process/table.ts";
import { findOwned } from "../../src/process/tree.ts";
import { requires } from "../support/requirements.ts";
import { until } from "../support/until.ts";
import { killer, NEVER, project, read, write } from "./project.ts";
import { commit, git, scratch } from "./repository.ts";

const BRANCH = "cotal/team";
const FILES = { "jobs/-": "", text: "first\n", "test/rule": "true", ".gitignore": "deps\n" };

/** Three sandboxed seats. A check notes the jobs that its commit has, such as "-ab", and then waits until it is let go. */
async function team(options: object = {}, world = project(FILES)) {
  requires("sandbox");
  const notes = scratch();
  const verify = `jobs=$(ls jobs | tr -d '\\n'); echo $jobs > /tmp/jobs; echo $jobs $(git rev-parse HEAD) >> ${notes}/checks
    until test -e ${notes}/go -o -e ${notes}/go$jobs; do sleep 0.05; done
    test $(cat /tmp/jobs) = $jobs && sh test/rule && ! grep -rq bad jobs`;
  const shared = { land: BRANCH, sandbox: true, "allow-write": [notes], verify };
  const seat = async (name: string, own: object = {}) => {
    const made = world.seat(name, { ...shared, ...options, ...own });
    world.inService.add(made.seatId);
    await made.open();
    return made;
  };
  const [ada, bo, cy] = [await seat("ada"), await seat("bo"), await seat("cy")];
  const lines = () => (read(notes, "checks") ?? "").split("\n").filter(Boolean);
  const checks = () => lines().map((line) => line.split(" ")[0]!);
  return {
    ...world,
    ada,
    bo,
    cy,
    seat,
    lines,
    checks,
    job: (name: string, more: Record<string, string> = {}, by = ada) =>
      by.work(name, { [`jobs/${name}`]: "", ...more }),
    began: (...wanted: string[]) =>
      until(
        () => wanted.every((jobs) => checks().includes(jobs)),
        () => `the checks ${wanted.join()} among ${checks().join()}`,
      ),
    letGo: (jobs = "") => write(notes, { [`go${jobs}`]: "" }),
    landed: () => world.subjects(BRANCH).toReversed().slice(1).join(", "),
  };
}

const kindsOf = async (...results: Promise<{ kind: string }>[]) => (await Promise.all(results)).map(({ kind }) => kind);

test("as many checks as seats run at once, each with its own setup, and what lands is what was checked", async () => {
  const { repo, ada, bo, cy, job, began, letGo, lines, checks, landed } = await team({ setup: "mkdir deps" });
  const work = [await job("a"), await job("b", {}, bo), await job("c", {}, cy), await job("d")];
  const results = [ada, bo, cy, ada].map((seat, at) => seat.landKept(work[at]!));
  await began("-a", "-ab", "-abc");
  letGo("-ab");
  letGo("-abc");
  expect([checks().length, landed()]).toEqual([3, ""]);
  letGo();
  expect(await kindsOf(...results)).toEqual(Array(4).fill("landed"));
  const commits = git(repo, "rev-list", "--reverse", `main..${BRANCH}`).split("\n");
  expect(lines().sort()).toEqual(["-a", "-ab", "-abc", "-abcd"].map((jobs, at) => `${jobs} ${commits[at]}`));
  const gates = git(repo, "worktree", "list", "--porcelain").match(/(?<=^worktree ).*\/gates\/.*/gm) ?? [];
  expect([gates.map((gate) => existsSync(join(gate, "deps"))), landed()]).toEqual([
    [true, true, true],
    "Do a, Do b, Do c, Do d",
  ]);
});

// Each changes the text that b changes too, and makes a rule that c breaks.
const IN_THE_WAY = { text: "a\n", "test/rule": "! test -e jobs/c" };

test.each<[string, Record<string, string>, string]>([
  ["fails", { "jobs/a": "bad" }, "failed"],
  ["is cancelled", {}, "aborted"],
  ["is refused", {}, "refused"],
])("nobody is blamed for a candidate ahead that %s", async (how, more, kind) => {
  const { ada, job, began, letGo, landed } = await team();
  const [a, b, c] = [await job("a", { ...IN_THE_WAY, ...more }), await job("b", { text: "b\n" }), await job("c")];
  const cancel = new AbortController();
  const first = ada.landKept(a, { mayMove: async () => false }, cancel.signal).catch(() => ({ kind: "aborted" }));
  const results = [first, ada.landKept(b), ada.landKept(c)];
  letGo("-ac");
  await began("-a", "-ac");
  if (how === "is cancelled") cancel.abort();
  letGo();
  expect([await kindsOf(...results), landed()]).toEqual([[kind, "landed", "landed"], "Do b, Do c"]);
});

test("what clashes with a candidate that does land goes back, with no check run again", async () => {
  const { ada, job, began, letGo, checks } = await team();
  const [a, b, c] = [await job("a", IN_THE_WAY), await job("b", { text: "b\n" }), await job("c")];
  const results = [ada.landKept(a, { isAccepted: true }), ada.landKept(b), ada.landKept(c)];
  await began("-a", "-ac");
  letGo();
  expect(await Promise.all(results)).toMatchObject([
    { kind: "landed" },
    { kind: "conflict", files: ["text"], isAgain: false },
    { kind: "failed", isTipRed: false },
  ]);
  expect(checks().sort()).toEqual(["-a", "-ac", "-ac"]);
});

test("nothing is built on work that needs a review, or that has weakened its check", async () => {
  const { ada, job, began, letGo, landed } = await team();
  const rule = { "test/rule": "! test -e jobs/c" };
  const [a, b, c] = [await job("a"), await job("b", rule), await job("c", { "test/rule": ": weaker" })];
  const review = ada.landKept(a, { needsReview: true, mayMove: async () => false });
  const results = [review, ada.landKept(b), ada.landKept(c)];
  await began("-a", "-b");
  letGo();
  expect([await kindsOf(...results), landed()]).toEqual([["refused", "landed", "conflict"], "Do b"]);
  const [d, e] = [await job("d", { "jobs/c": "", "test/rule": ": weaker" }), await job("e")];
  expect(await kindsOf(ada.landKept(d), ada.landKept(e))).toEqual(["weakened", "landed"]);
});

test("when the base moves under a line, all of it is built and checked again, and a rejection takes its place in it", async () => {
  const { repo, ada, bo, job, began, letGo, lines, landed, filesOf } = await team();
  letGo("-z");
  const z = (await ada.landKept(await job("z"))) as { commit: string };
  const [a, b] = [await job("a"), await job("b")];
  const results = [ada.landKept(a), ada.landKept(b), revert(ada.context, ada.landing(), { id: "z", ...z }, NEVER)];
  await began("-az", "-abz", "-ab");
  commit(repo, { "jobs/p": "" });
  const opened = bo.open("next");
  letGo();
  expect([await kindsOf(...results), await opened]).toEqual([
    Array(3).fill("landed"),
    { conflicts: [], hasEdits: false },
  ]);
  expect(
    filesOf(BRANCH)
      .filter((path) => path.startsWith("jobs/"))
      .join("")
      .replaceAll("jobs/", ""),
  ).toBe("-abp");
  expect(landed()).toMatch(/Do b.*Revert "Do z"/);
  const checked = lines().map((line) => line.split(" ")[1]);
  expect(checked).toEqual(expect.arrayContaining(git(repo, "rev-list", `main..${BRANCH}`).split("\n")));
});

test("a seat without the sandbox waits until it is first, and each seat's own check judges its work", async () => {
  const { dir, ada, seat, job, began, letGo, landed } = await team();
  const plain = await seat("plain", {
    sandbox: false,
    "allow-write": [],
    verify: `git branch --contains HEAD^ >> ~/seen`,
  });
  const strict = await seat("strict", { verify: "! test -e jobs/c" });
  const [a, b, c, d] = [await job("a"), await job("b", {}, plain), await job("c", {}, strict), await job("d")];
  const results = [ada.landKept(a), plain.landKept(b), strict.landKept(c), ada.landKept(d)];
  await began("-a");
  letGo();
  expect([await kindsOf(...results), landed()]).toEqual([["landed", "landed", "failed", "landed"], "Do a, Do b, Do d"]);
  expect(read(dir, "seen")).toContain(BRANCH);
});

test("with a remote, only the first in line is pushed, and another host's commit has the line checked again", async () => {
  const [world, dir] = [project(FILES), scratch()];
  const [bare, other] = [join(dir, "remote.git"), join(dir, "other")];
  git(dir, "clone", "-q", "--bare", world.repo, bare);
  git(dir, "clone", "-q", bare, other);
  git(world.repo, "remote", "add", "origin", bare);
  const { ada, job, began, letGo, checks } = await team({ push: "origin" }, world);
  const results = [await job("a"), await job("b")].map((work) => ada.landKept(work));
  await began("-a", "-ab");
  commit(other, { "jobs/o": "" }, "Theirs");
  git(other, "push", "-q", "origin", `HEAD:${BRANCH}`);
  letGo();
  expect(await kindsOf(...results)).toEqual(["landed", "landed"]);
  expect(git(bare, "log", "--format=%s", BRANCH)).toBe("Do b\nDo a\nTheirs\nBegin");
  expect(checks().sort()).toEqual(["-a", "-ab", "-abo", "-ao", "-o"]);
});

test("a kill at any step of landing a group lands each of it exactly once", async () => {
  const world = project(FILES);
  const [{ bo }, killAt] = [await team({ verify: undefined }, world), killer(world)];
  const author = world.seat("author", { land: BRANCH });
  let step = 0;
  for (let wasKilled = true; wasKilled; step++) {
    const group = [];
    for (const name of ["a", "b", "c"]) group.push(await author.work(name + step, { [name + step]: "" }));
    const intended = new Map<string, string>();
    const lands = group.map(
      (work) => () =>
        bo.landKept(work, {
          intended: intended.get(work.branch),
          mayMove: async (commit) => intended.set(work.branch, commit).size > 0,
        }),
    );
    wasKilled = await killAt(step, () => Promise.all(lands.map((land) => land())));
    // After a restart they come in any order.
    const again = await kindsOf(...lands.toReversed().map((land) => land()));
    expect([step, again, world.subjects(BRANCH).length]).toEqual([step, Array(3).fill("landed"), step * 3 + 4]);
  }
  expect(step).toBeGreaterThan(5);
});

test("a git that is called off while its sandbox is still starting comes to an end", async () => {
  requires("sandbox");
  const ada = await project().ready("ada", { sandbox: true });
  for (let round = 0; round < 60; round++) {
    const stopped = ourGit({ ...ada.context, signal: AbortSignal.timeout(round % 20) }, "status");
    expect(await within(20_000, Promise.allSettled([stopped]))).toHaveLength(1);
  }
  await until(async () => (await findOwned(SEAT_MARKER, [ada.mark])).length === 0, "no process to be left");
});
