import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { writeFileSync } from "atomically";
import pLimit from "p-limit";
import { requestedModel, type SeatEnv } from "../api/seat-spec.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { within } from "../base/time.ts";
import { findModelProblem, type Model } from "../pi/model-check.ts";
import { findPi } from "../pi/install.ts";
import type { PiLaunch, PiProcess } from "../pi/process.ts";
import { markFor, SEAT_MARKER } from "../pi/process-tree.ts";
import type { SeatRecord } from "./record.ts";
import type { SeatPaths } from "./store.ts";

// A Pi that is waiting, and not computing, must not keep the others from starting.
const SLOT_MS = 3000;
const slots = pLimit(availableParallelism());

/** Starting more Pis at once than there are cores only makes every one of them late. */
export function inStartQueue<T>(start: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => void slots(() => within(SLOT_MS, start().then(resolve, reject))));
}

export function planLaunch({ spec }: SeatRecord, paths: SeatPaths, env: SeatEnv, extension: string): PiLaunch {
  const args = ["--mode", "rpc", "--session", paths.session, "--extension", extension];
  const model = requestedModel(spec);
  if (model) args.push("--model", model);
  const instructions = spec.persona?.body;
  if (instructions) {
    // Pi would take the path of a missing file for the text itself.
    if (ifPresent(() => readFileSync(paths.persona, "utf8")) !== instructions)
      writeFileSync(paths.persona, instructions, PRIVATE_FILE);
    args.push("--append-system-prompt", paths.persona);
  }
  return { binary: findPi(env), args, cwd: spec.cwd, env: { ...env, [SEAT_MARKER]: markFor(paths.folder) } };
}

export async function verifyModel(pi: PiProcess, { spec }: SeatRecord, running: Model | undefined): Promise<void> {
  const { models } = await pi.request<{ models: Model[] }>({ type: "get_available_models" });
  const problem = findModelProblem(requestedModel(spec), running, models);
  if (problem) throw new Error(problem);
}
