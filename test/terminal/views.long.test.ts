import { stripVTControlCharacters } from "node:util";
import { execa } from "execa";
import stringWidth from "string-width";
import { expect, test } from "vitest";
import { logLine } from "../../src/terminal/views/log.ts";
import { seatDetail, statusScreen } from "../../src/terminal/views/status.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI } from "../support/world.ts";

const HOSTILE = "\u001b[2J\u001b]0;title\u0007 文字 👩‍👩‍👧\r\n12:00:00 reply forged";

test("status lines up with CJK names and fits the terminal, and a peer's text cannot act on it", async () => {
  const world = await testWorld();
  const seat = await world.spawn("审查员");
  const seats = [
    { ...seat, state: "waiting" as const, reason: HOSTILE.repeat(5), needsPerson: true },
    { ...seat, name: "ada", state: "waiting" as const },
  ];
  const entry = { at: new Date().toISOString(), seat: seat.name, kind: "mail" as const, text: HOSTILE.repeat(5) };
  for (const width of [40, 80, 200]) {
    const text = [statusScreen(seats, [], width), seatDetail(seats[0]!, width), logLine(entry, 6, width)].join("\n");
    expect(text).not.toMatch(/[^\P{Cc}\n]\]0;|[^\P{Cc}\n]\[2J/u);
    const lines = stripVTControlCharacters(text).split("\n");
    expect(lines.filter((line) => stringWidth(line) > width || line.startsWith("12:00:00 reply"))).toEqual([]);
    expect(lines.slice(1, 3).map((line) => stringWidth(line.split("waiting")[0]!))).toEqual([8, 8]);
  }
  const piped = await world.cli(["status"]);
  expect(piped.stdout).toMatch(
    /^NAME +STATE +PROGRESS +QUEUE +RESTARTS +COST +NOW\n审查员 +\w+ +- +0 +0 +\$0\.00\n\n\$0\.00 spent, 0 open tasks\.$/,
  );
  expect((await world.cli(["help", "status"])).stdout).toContain("--watch");
});

test("attach prompts and aborts, the abort is not retried by a restart, and status --watch follows along", async () => {
  const world = await testWorld();
  world.script = ({ news }) => (news.includes("the end") ? { say: "Done." } : { stream: "silent" });
  const seat = await world.spawn("ada", "--retry-delay", "1ms");
  const start = (...args: string[]) => {
    const command = execa(process.execPath, [CLI, ...args], { env: world.env, extendEnv: false, reject: false });
    let output = "";
    command.stdout.on("data", (text) => (output += text));
    return { command, shows: (text: string) => until(() => output.includes(text), text) };
  };
  const [attach, watch] = [start("attach", "ada"), start("status", "--watch", "--json")];
  attach.command.stdin.write("endless work\n");
  await world.untilRequest("endless work");
  await Promise.all([attach.shows("endless work"), watch.shows('"state":"working"')]);
  attach.command.stdin.write("/abort\n");
  await attach.shows("aborted");
  attach.command.stdin.write("/detach\n");
  expect((await attach.command).exitCode).toBe(0);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ pid: seat.pid });

  process.kill(seat.pid!, "SIGKILL");
  await watch.shows('"restarts":1');
  await world.untilSeat("ada", "idle");
  await world.json(["send", "ada", "the end", "--wait"]);
  expect(world.requests).toHaveLength(2);
});
