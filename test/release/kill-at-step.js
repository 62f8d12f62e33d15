// Preloaded into a command. It dies just before its change to the disk whose number KILL_AT_STEP gives.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { DatabaseSync, StatementSync } = process.getBuiltinModule("node:sqlite");
// Rows go in by the hundred, inside transactions, so a sample of them is enough.
const ROWS_PER_STEP = 40;
let [steps, rows] = [0, 0];

function count(owner, name, isStep) {
  const original = owner[name];
  owner[name] = function (...args) {
    if (isStep(...args) && ++steps === Number(process.env.KILL_AT_STEP)) process.kill(process.pid, "SIGKILL");
    return original.apply(this, args);
  };
}

for (const name of ["writeFileSync", "copyFileSync"]) count(fs, name, (path) => typeof path === "string");
for (const name of ["renameSync", "rmSync", "unlinkSync", "rmdirSync"]) count(fs, name, fs.existsSync);
count(DatabaseSync.prototype, "exec", (sql) => /COMMIT|CREATE|checkpoint/.test(sql));
count(StatementSync.prototype, "run", () => ++rows % ROWS_PER_STEP === 0);
syncBuiltinESMExports();
