import { expect, test } from "vitest";
import type { SeatRecord } from "../../../src/api/seat-record.ts";
import { Spending } from "../../../src/store/spending.ts";
import { testStore } from "../../support/state.ts";

const team = "/shop/cotal-pi.yaml";

function host() {
  const store = testStore();
  const spending = new Spending(store);
  return {
    begin: (startedAt: number) =>
      spending.setPeriod({ team, startedAt, spentUsd: 0, tokens: 0, estimatedTokens: 0, limits: {}, declared: {} }),
    spend: (id: string, usd: number) =>
      spending.add({ id, settings: { spec: { team } } } as SeatRecord, [], {
        usd,
        tokens: usd * 100,
        estimatedTokens: 0,
      }),
    spent: () => spending.periodOf(team)?.spentUsd,
    /** `seatIds` are the team's seats in the other home. */
    importFrom(other: { spending: Spending }, ...seatIds: string[]) {
      const period = other.spending.periodOf(team)!;
      store.change(() => spending.mergePeriod(period, other.spending.seatTotals(period, seatIds)));
      spending.readPeriodsAgain();
    },
    spending,
  };
}

test("a period counts what either host has spent, once, however its seats move", () => {
  const [laptop, server] = [host(), host()];
  laptop.spend("bob", 20);
  laptop.begin(1);
  laptop.spend("ada", 6);
  server.importFrom(laptop, "ada", "bob");
  expect(server.spent()).toBe(6);

  server.spend("ada", 5);
  laptop.spend("bob", 3);
  server.importFrom(laptop, "bob");
  expect(server.spent()).toBe(14);

  server.spend("new", 1);
  laptop.importFrom(server, "ada", "bob", "new");
  laptop.importFrom(server, "ada", "bob", "new");
  expect(laptop.spent()).toBe(15);
  expect(laptop.spending.periodOf(team)?.tokens).toBe(1500);
});

test("of two periods the later holds", () => {
  const [laptop, server] = [host(), host()];
  laptop.begin(1);
  laptop.spend("ada", 6);
  server.begin(2);
  server.spend("bob", 1);
  server.importFrom(laptop, "ada");
  expect(server.spent()).toBe(1);
  laptop.importFrom(server, "ada", "bob");
  expect(laptop.spent()).toBe(1);
});
