/** The groups of `--help` and of the manual's page of commands. Every command is in exactly one. */
export const COMMANDS_BY_JOB: Record<string, string[]> = {
  "GET STARTED": ["demo", "init", "doctor"],
  "START SEATS": ["up", "spawn", "run", "restart", "resume"],
  "GIVE THEM WORK": ["send", "answer", "attach", "retry", "cancel"],
  "SEE WHAT THEY DO": ["status", "tasks", "report", "inbox", "logs", "wait"],
  "STOP SEATS": ["pause", "down", "retire"],
  "MOVE SEATS": ["export", "import"],
  "SET UP THIS MACHINE": ["service", "reload", "link", "autocomplete"],
};
