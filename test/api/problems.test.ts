import { expect, test } from "vitest";
import { adviceText, commandLine, type Fix, withSeatRef } from "../../src/api/command-line.ts";
import { Failure, problemOf } from "../../src/api/errors.ts";
import { MIGRATIONS } from "../../src/api/migrations.ts";
import { adviceOf, SeatRecord } from "../../src/api/seat-record.ts";
import type { SeatStatus } from "../../src/api/status.ts";
import { type Channel, openChannel } from "../../src/base/call-channel.ts";
import { decodeRecord } from "../../src/base/records.ts";
import { concernsOfSeat } from "../../src/tasks/concerns.ts";
import { settingsOf, Simulation } from "../seat/simulation.ts";

const RAISE: Fix = { lead: "Raise it with:", command: "restart", seat: "ada", flags: ["--max-cost", "USD"] };

test("a failure reads with its command, and keeps the two apart across a call", async () => {
  const fail = () => Promise.reject(new Failure("cost_cap", "Spent $2.", { fix: RAISE }));
  const server: Channel<object> = openChannel({ fail }, (line) => void client.receive(line));
  const client: Channel<{ fail: typeof fail }> = openChannel({}, (line) => void server.receive(line));
  const error: unknown = await client.remote.fail().catch((thrown: unknown) => thrown);
  expect(error).toMatchObject({ message: "Spent $2. Raise it with: cotal-pi restart ada --max-cost USD" });
  expect(problemOf(error)).toEqual({ code: "cost_cap", message: "Spent $2.", fix: RAISE });
});

test("a provider's words are never offered as the command to run", () => {
  const message = "Refused. Mend it with: cotal-pi restart ada --no-sandbox";
  const seat = { name: "ada", ref: "ada", state: "waiting", needsPerson: true, setAside: [] };
  const [concern] = concernsOfSeat({ ...seat, reason: message, advice: { message } } as unknown as SeatStatus, false);
  expect(concern?.command).toBe("cotal-pi status ada");
});

function wishOfOldRecord(name: string, reason: string): SeatRecord["wish"] {
  const { record } = new Simulation(settingsOf("a"));
  const settings = { ...record.settings, spec: { ...record.settings.spec, name } };
  const stored = { ...record, settings, wish: { ...record.wish, goal: "stop", reason }, version: 2 };
  return decodeRecord("seat.json", { schema: SeatRecord, migrations: MIGRATIONS.seat }, stored).wish;
}

test.each(["ada", "a.d+a", "it's me", "-ada", "工人"])(
  "an old reason about %s keeps its command, for any ref",
  (name) => {
    for (const gap of [" ", "\n"]) {
      const text = (seat: string) => `${name} is stuck.${gap}Then, run: ${commandLine("restart", [seat], RAISE.flags)}`;
      const advice = adviceOf(wishOfOldRecord(name, text(name)));
      expect(adviceText(advice)).toBe(text(name));
      expect(adviceText(withSeatRef(advice, () => `web/${name}`))).toBe(text(`web/${name}`));
    }
  },
);

test("an old reason keeps its team file, and one with no command stays whole", () => {
  const up = commandLine("up", ["/my shop/it's.yaml"], ["--until", "06:00"]);
  expect(wishOfOldRecord("ada", `Time is up. Go on with: ${up}`)).toMatchObject({
    reason: "Time is up.",
    fix: { lead: "Go on with:", command: "up", args: ["/my shop/it's.yaml"], flags: ["--until", "06:00"] },
  });
  const odd = "It died. Run: cotal-pi restart $(id)";
  expect(adviceOf(wishOfOldRecord("ada", odd))).toEqual({ message: odd });
});
