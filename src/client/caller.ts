import type { Warn } from "../base/errors.ts";
import type { Home } from "../config/home.ts";

/** Whoever runs a command: a person's shell, or a program. */
export interface Caller {
  home: Home;
  cwd: string;
  env: NodeJS.ProcessEnv;
  warn: Warn;
}
