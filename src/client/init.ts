import type { NewTeam } from "../api/new-team.ts";
import { captureEnv } from "../config/seat-env.ts";
import { writeTeam } from "../init/write-team.ts";
import type { Context } from "./context.ts";

export async function init({ cwd, env, warn }: Context): Promise<NewTeam> {
  const team = await writeTeam(cwd, captureEnv(env));
  for (const warning of team.warnings) warn(warning);
  return team;
}
