/** What `init --json` prints. */
export interface NewTeam {
  written: string[];
  /** The files that were there already, which the team uses as they are. */
  kept: string[];
  /** The project's commands, as far as they were found and can be run. */
  setup: string | null;
  verify: string | null;
  /** `reason` says why it is off. */
  sandbox: { isOn: boolean; hosts: string[]; reason: string | null };
  warnings: string[];
}
