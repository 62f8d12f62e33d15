import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { commit } from "../git/repository.ts";
import { until } from "../support/until.ts";
import { contextOf } from "../support/world.ts";
import { bash, dm, say } from "./crew.ts";
import { commits, done, workshop } from "./workshop.ts";

const finds = (text: string) => dm("operator", text, { outcome: "failed" });
const approves = dm("operator", "Fine.", { outcome: "done" });

/** Each review plays the next list of moves. Gives the requests of the reviews. */
function reviewer({ world }: Awaited<ReturnType<typeof workshop>>, ...reviews: Move[][]) {
  const [builder, seen] = [world.script, [] as ModelRequest[]];
  let moves: Move[] = [];
  world.script = (request) => {
    if (!contextOf(request).includes("Review commit")) return builder(request);
    seen.push(request);
    if (!request.messages.some(({ role }) => role === "assistant")) moves = reviews.shift() ?? [];
    return moves.shift() ?? say("Bye.");
  };
  return seen;
}

test("findings go back to the builder's session, and what is approved lands while the reviewer's edits do not", async () => {
  const shop = await workshop({ code: "1\n", "test/check.sh": "grep -q 1 code\n" });
  await shop.client.spawn({
    name: "ada",
    worktree: true,
    land: "cotal/team",
    verify: "sh test/check.sh",
    review: "@reviewer",
  });
  await shop.client.spawn({ name: "rev", role: "reviewer", worktree: true, land: "cotal/team" });
  const seen = reviewer(shop, [commits("cat code; touch mine", "Mine"), finds("It must be 2.")], [approves]);
  const id = await shop.send(
    "ada",
    "two",
    commits("echo 12 > code", "Make it two"),
    done(),
    commits("echo 2 > code; echo 'grep -q 2 code' > test/check.sh", "Only two"),
    done(),
  );
  await shop.until(id, "done");
  expect((await shop.world.cli(["report"])).stdout).toMatch(
    /^1 task: 1 landed\.[^]*Nothing needs you[^]*\(2 reviews\)/,
  );
  expect((await shop.client.tasks(id)).time?.reviewMs).toBeGreaterThan(0);
  expect(seen[0]!.news).toMatch(/from operator[^]*JOB two[^]*\+12/);
  expect(seen[1]!.news.trim()).toBe("12");
  expect(shop.requestsOf("two").some(({ news }) => /reviewer asks for changes[^]*It must be 2/.test(news))).toBe(true);
  const second = seen.findLast(({ messages }) => !messages.some(({ role }) => role === "assistant"))!;
  expect(second.news).toContain("only with its own edits to test/check.sh");
  expect(contextOf(second)).not.toContain("It must be 2");
  expect(second.news).toContain(shop.git("rev-parse", "cotal/team"));
  expect([shop.subjects("cotal/team"), shop.git("ls-tree", "--name-only", "cotal/team")]).toEqual([
    ["Make it two"],
    "code\ntest",
  ]);
  expect((await shop.client.tasks(id)).children).toMatchObject([
    { isReview: true, state: "failed" },
    { state: "done", landed: null },
  ]);
  expect((await shop.client.status()).needs).toEqual([]);
  const said = async (...args: string[]) => (await shop.world.cli(args)).stdout;
  expect(await said("report")).toMatch(/PROTECTED FILES CHANGED\n.* its own edits to test\/check\.sh\n/);
  expect(await said("tasks", id)).toMatch(/^protected .*test\/check\.sh\.$[^]*asked for changes .* Review of /m);
  expect(await said("tasks", "--state", "failed,rejected,no-change")).toBe("No such tasks.");
  expect((await said("tasks", "--state", "landed")).split("\n")).toHaveLength(2);
  expect((await shop.client.tasks(undefined, { state: "failed" })).tasks).toHaveLength(1);
  await shop.client.down();
  expect(shop.git("branch", "--list", "cotal-scratch/*", "cotal-task/*")).toBe("");
});

test("with no reviewer, or after three reviews without approval, a person is asked and accept lands it", async () => {
  const shop = await workshop();
  const { client } = shop;
  await client.spawn({ name: "ada", worktree: true, review: "rev" });
  const alone = await shop.send("ada", "alone", commits("touch one", "One"), done());
  expect((await shop.until(alone, "asking")).question).toBe("There is no rev to review it. May it land?");
  expect((await client.accept(alone)).tasks).toMatchObject([{ state: "done" }]);

  await client.spawn({ name: "rev" });
  const seen = reviewer(shop, [finds("No.")], [say("Looks good to me."), say("As I said.")], [finds("Still no.")]);
  const disputed = await shop.send("ada", "disputed", commits("touch two", "Two"), done(), done());
  expect((await shop.until(disputed, "asking")).question).toContain(
    "After 3 reviews, the reviewer still says: Still no.",
  );
  expect(seen.filter(({ messages }) => !messages.some(({ role }) => role === "assistant"))).toHaveLength(3);
  expect(shop.subjects("cotal/ada")).toEqual(["One"]);
  await client.accept(disputed);
  expect(shop.subjects("cotal/ada")).toEqual(["One", "Two"]);
  await client.send("rev", "Anything else?", { wait: true });
  expect(contextOf(shop.world.requests.at(-1))).not.toContain("Review commit");
});

test("reject reverts a change unless later work needs it, and retry --note goes on in the task's conversation", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", role: "builder", worktree: true, verify: "test ! -e needs-b || test -e b" });
  const send = async (key: string, text: string, after?: string[]) => {
    const { id } = await client.send("@builder", text, { key, after });
    return shop.until(id, ({ endedAt }) => endedAt);
  };
  await send(
    "#1",
    shop.job("one", commits("touch one", "One"), done(), bash("ls"), commits("touch better", "Better"), done()),
  );
  await send("#2", shop.job("two", commits("touch two", "Two"), done()), ["1"]);
  await send("#3", shop.job("b", commits("touch b", "B"), done()));
  await send(
    "#4",
    shop.job("needs", commits("touch needs-b", "Needs b"), done(), commits("touch more", "More"), done()),
  );
  expect(await send("#5", shop.job("nothing", done(), done()))).toMatchObject({ state: "done", noChange: true });
  expect(shop.requestsOf("nothing")[1]!.news).toContain("If no change is right");
  expect(shop.git("log", "-1", "--format=%b", "cotal/ada")).toContain("Closes #4");

  await client.down();
  shop.git("merge", "--squash", "cotal/ada");
  commit(world.cwd, { mine: "" }, "The night");
  const refusal = async (key: string) => (await world.cli(["reject", key])).stderr;
  expect(await refusal("1")).toContain("later work depends on it: #2");
  expect(await refusal("3")).toContain("fails its check without it");
  expect(await refusal("5")).toContain("landed no change");
  expect(await world.cli(["reject", "1", "2"])).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining("Closes #1"),
  });
  expect(shop.subjects("cotal/ada")).toEqual(['Revert "Two"', 'Revert "One"']);
  expect((await client.tasks("1")).tasks).toMatchObject([{ state: "done", rejected: true }]);

  await client.up();
  const { tasks } = await client.retry("1", { note: "Name it better" });
  await shop.until(tasks[0]!.id, "done");
  expect(shop.requestsOf("one")[2]!.news).toMatch(/has been reverted[^]*Name it better/);
  expect(shop.requestsOf("one")[3]!.news.trim().split("\n")).toEqual(["a.txt", "b", "mine", "needs-b"]);
  expect(shop.subjects("cotal/ada").at(-1)).toBe("Better");

  await shop.until((await client.retry("4", { note: "Add more" })).tasks[0]!.id, "done");
  await client.reject("4");
  expect(shop.subjects("cotal/ada").slice(-2)).toEqual(['Revert "More"', 'Revert "Needs b"']);
});

test("a rejection outlasts its command, a kill and down, and needs a person if it fails while nobody waits", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  const [hold, held] = [join(world.dir, "hold"), join(world.dir, "held")];
  const verify = `while test -e ${hold}; do touch ${held}; sleep 0.1; done; test ! -e one || test -e two`;
  await client.spawn({ name: "ada", role: "builder", worktree: true, verify });
  const land = async (key: string, name: string) => {
    const { id } = await client.send("@builder", shop.job(name, commits(`touch ${name}`, name), done()), { key });
    return (await shop.until(id, "done")).id;
  };
  const [two, one] = [await land("#2", "two"), await land("#1", "one")];
  await client.down();
  const rejectAndLeave = async (key: string) => {
    rmSync(held, { force: true });
    world.write("../hold", "");
    const command = world.cli(["reject", key]);
    await until(() => existsSync(held));
    command.kill("SIGINT");
    await command;
  };

  await rejectAndLeave("2");
  rmSync(hold);
  expect(await client.wait({ "until-idle": true })).toMatchObject({
    isDone: false,
    needs: [{ kind: "notReverted", id: two, text: expect.stringContaining("fails its check without it") }],
  });
  await client.cancel("2");

  await rejectAndLeave("1");
  expect(await client.report()).toMatchObject({ ownCounts: { landed: 1, reverting: 1 }, takeCommand: null });
  expect((await world.cli(["status"])).stdout).toContain(`reverting ${one.slice(0, 8)}`);
  expect((await world.cli(["tasks", "1"])).stdout).toContain("reverting");
  await expect(client.retry("1")).rejects.toThrow("still being reverted");
  await expect(client.wait({ "until-idle": true, timeout: "2500ms" })).rejects.toThrow("1 still open");
  const { pid } = (await client.status()).supervisor!;
  process.kill(pid, "SIGKILL");
  await until(async () => (await client.status()).supervisor?.pid !== pid);
  await client.down();
  rmSync(hold);
  expect(await world.cli(["wait", "--until-idle"])).toMatchObject({
    exitCode: 0,
    stdout: "2 tasks: 1 landed, 1 rejected.",
  });
  expect(shop.subjects("cotal/ada")).toEqual(["two", "one", 'Revert "one"']);

  const added = await world.cli(["add", world.write("../more.md", "- [ ] #3 three (after #1)")]);
  expect(added.stderr).toMatch(/#1 was rejected, and 1 task waits for it[^]*cotal-pi cancel/);
  expect((await world.cli(["wait", "--until-idle"])).stdout).toContain("1 rejected, 1 blocked");
  await client.cancel("1");
  expect(await client.wait({ "until-idle": true })).toMatchObject({
    isDone: false,
    needs: [],
    ownCounts: { cancelled: 1 },
  });
});

test("a task whose reviewer reaches its cap offers accept, and is reviewed once that is restarted", async () => {
  const shop = await workshop();
  await shop.client.spawn({ name: "ada", worktree: true, review: "rev" });
  await shop.client.spawn({ name: "rev", "max-tokens": 1 });
  const seen = reviewer(shop, [bash("true")], [approves]);
  const sent = await shop.world.cli(["send", "ada", shop.job("one", commits("touch one", "One"), done()), "--result"]);
  expect(sent.stderr).toContain("Let it land with: cotal-pi accept");
  expect(sent.stdout).toContain("rev has stopped");
  await shop.client.restart("rev", { "max-tokens": 1_000_000 });
  expect(await shop.client.wait({ "until-idle": true })).toMatchObject({ isDone: true, ownCounts: { landed: 1 } });
  expect(seen.length).toBeGreaterThan(1);
});

test("a failed task that is sent back with a note goes on from its branch", async () => {
  const shop = await workshop();
  await shop.client.spawn({ name: "ada", worktree: true });
  const id = await shop.send(
    "ada",
    "half",
    commits("touch half", "Half"),
    bash("touch rest"),
    finds("Stuck."),
    say("Bye."),
    commits("true", "Rest"),
    done(),
  );
  await shop.until(id, "failed");
  await shop.world.untilSeat("ada", "idle");
  const { tasks } = await shop.client.retry(id, { note: "Just commit" });
  await shop.until(tasks[0]!.id, "done");
  expect(shop.git("ls-tree", "--name-only", "cotal/ada")).toBe("a.txt\nhalf\nrest");
  expect([shop.git("branch", "--list", "cotal-task/*"), (await shop.until(id, "failed")).branch]).toEqual(["", null]);
});

test("a task that cannot be reviewed says why, and one that is accepted while the team is down lands after up", async () => {
  const shop = await workshop();
  const { client, world } = shop;
  await client.spawn({ name: "ada", role: "builder", worktree: true, review: "builder" });
  const first = await shop.send("ada", "one", commits("touch one", "One"), done());
  expect((await shop.until(first, "asking")).question).toContain("set review to @builder");
  await client.restart("ada", { review: "@builder" });
  const second = await shop.send("ada", "two", commits("touch two", "Two"), done());
  expect((await shop.until(second, "asking")).question).toContain("ada cannot review its own work");
  await client.down();
  expect((await world.cli(["accept", first])).stdout).toContain("It will land once ada can go on");
  await client.up();
  await shop.until(first, "done");
});
