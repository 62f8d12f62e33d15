import { execa } from "execa";
import { git, repository } from "../git/repository.ts";
import { contextOf } from "../support/world.ts";
import { ratioRow, timed } from "./measure.ts";
import { withBench } from "./stopwatch.ts";

const TASKS = 16;
const CHECK = "sleep 10";
const TEAM = `seats:
  - { name: builder, role: builder, count: 4, worktree: true, sandbox: true, land: cotal/team, verify: ${CHECK} }
`;

const onFourSeats = () =>
  withBench(async ({ world }) => {
    world.offerSandbox();
    repository(world.cwd);
    world.script = (request) => {
      const [file] = /part-\d+/.exec(contextOf(request))!;
      return request.messages.some(({ role }) => role === "tool")
        ? { call: ["cotal_dm", { to: "operator", text: "It is done.", outcome: "done" }] }
        : { call: ["bash", { command: `touch ${file} && git add -A && git commit -qm 'Add ${file}'` }] };
    };
    await world.json(["up", world.write("../team.yaml", `defaults:\n  cwd: work\n${TEAM}`)]);
    const items = Array.from({ length: TASKS }, (_, index) => `- [ ] Add part-${index}\n`);
    const backlog = world.write("../BACKLOG.md", items.join(""));
    await world.untilSpare();
    const ms = await timed(async () => {
      await world.json(["add", backlog]);
      await world.json(["wait", "--until-idle"]);
    });
    const landed = Number(git(world.cwd, "rev-list", "--count", "main..cotal/team"));
    if (landed !== TASKS) throw new Error(`${landed} of ${TASKS} tasks have landed.`);
    return ms / 1000;
  });

export async function stack() {
  const ours = await onFourSeats();
  const inRow = await timed(() => execa("sh", ["-c", Array<string>(TASKS).fill(CHECK).join(" && ")]));
  const what = "16 tasks on four sandboxed seats, with a check that waits 10 s";
  return [ratioRow(what, [[ours], [inRow / 1000]], "16 checks in a row", "s", 0.4)];
}
