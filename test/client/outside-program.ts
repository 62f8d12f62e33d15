// A user's program. scripts/check-install.sh copies it beside the installed package, type-checks it there and runs it.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { type Client, connect, type ErrorCode, Failure, type JournalEvent, type SeatState } from "cotal-pi/client";

const client = await connect({ home: "home" });

const failsWith = (code: ErrorCode, call: Promise<unknown>): Promise<void> =>
  assert.rejects(call, (error) => error instanceof Failure && error.code === code);

// With no seat to resume, this starts the package's daemon and no Pi.
assert.deepEqual(await client.up(), { seats: [], warnings: [] });
assert.ok(existsSync("home/daemon.log"), "the daemon did not run in the home that was given");
assert.deepEqual(await client.down(), { stopped: [], daemon: false });
assert.deepEqual(await client.status(), {
  supervisor: null,
  seats: [],
  problems: [],
  needs: [],
  openTasks: 0,
  unreadMail: 0,
});
assert.deepEqual(await client.logs(undefined, { since: new Date(0) }), { entries: [] });
assert.deepEqual((await client.inbox()).messages, []);
assert.match((await client.service({ kind: "systemd" })).text, /node_modules\/cotal-pi\//);

await failsWith("no_such_seat", client.restart("nobody"));
await failsWith("no_such_seat", client.retire("nobody"));
await failsWith("no_such_seat", client.attach("nobody"));
await failsWith("bad_team_file", client.up("missing.yaml"));
await failsWith("usage", client.spawn({ name: "ada", "sleep-after": "soon" }));
await failsWith("usage", client.send("ada", " "));

const stop = new AbortController();
const events = client.events({ signal: stop.signal });
const first = events.next();
stop.abort();
assert.equal((await first).done, true);

/** Never called. The type check fails if a marked line is accepted, as it would be if a type had decayed to `any`. */
export async function wrongUses(client: Client, event: JournalEvent, failure: Failure): Promise<unknown[]> {
  const seat = await client.spawn({ name: "ada", "max-cost": 5 });
  const state: SeatState = seat.state;
  const spent: number = event.type === "cost.spent" ? event.data.totalUsd : 0;
  // @ts-expect-error A cost is a number.
  const cost: string = seat.costUsd;
  // @ts-expect-error No seat has this state.
  const dozing: SeatState = "dozing";
  return [
    [state, spent, cost, dozing],
    // @ts-expect-error The option is "max-cost".
    await client.spawn({ maxCost: 5 }),
    // @ts-expect-error A check is a command.
    await client.restart("ada", { verify: true }),
    // @ts-expect-error A seat's folder cannot change.
    await client.restart("ada", { cwd: "." }),
    // @ts-expect-error A message needs its text.
    await client.send("ada"),
    // @ts-expect-error No event of this type has a cost.
    event.type === "pi.started" && event.data.totalUsd,
    // @ts-expect-error No error has this code.
    failure.code === "no_such_thing",
  ];
}
