/** Options of `cotal spawn` that a supervised seat cannot honour, each with what to do instead. */
export const UNSUPPORTED = {
  resume: "Resuming a session (resume) is not supported: a seat reopens its own session by itself. Leave it out",
  variant: "Model variants (variant) are not supported. Put the thinking level in the model, as in provider/id:high",
  mcpServers: "MCP sharing (mcpServers) is not supported. Set up MCP servers in Pi itself",
  launchOptions:
    "Raw launch options (launchOptions, --opt, arguments after --) are not supported. Use Pi's settings.json",
} as const;

function isGiven(value: unknown): boolean {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

export function findUnsupported(
  options: Partial<Record<keyof typeof UNSUPPORTED, unknown>>,
): [key: string, refusal: string] | undefined {
  return Object.entries(UNSUPPORTED).find(([key]) => isGiven(Reflect.get(options, key)));
}
