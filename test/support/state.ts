import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { SQL_STEPS } from "../../src/api/migrations.ts";
import { Database } from "../../src/base/database.ts";
import { type Home, locateHome } from "../../src/config/home.ts";
import { Store } from "../../src/store/store.ts";

/** The store of a new home, which this process owns until the running test ends. */
export function testStore() {
  const folder = mkdtempSync(join(tmpdir(), "cotal-pi-test-"));
  const store = new Store(locateHome({ COTAL_PI_HOME: folder }));
  onTestFinished(() => store.close().then(() => rmSync(folder, { recursive: true })));
  return store;
}

/** Opens a home's database behind its daemon's back, to look at it or to arrange what no command can. */
export function withState<T>(home: Home, work: (database: Database) => T) {
  const database = new Database(home.state, SQL_STEPS.state, "write");
  try {
    return work(database);
  } finally {
    database.close();
  }
}
