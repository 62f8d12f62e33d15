import type { PiProcess } from "./process.ts";

/** The name in a prompt that looks like a command. A path such as /etc/hosts does not. */
export function commandNameOf(prompt: string): string | undefined {
  return /^\/([^\s/]+)(?:\s|$)/.exec(prompt)?.[1];
}

/** Whether Pi would run this prompt as an extension's command. A template or a skill becomes an ordinary message. */
export async function isCommand(pi: PiProcess, prompt: string): Promise<boolean> {
  return (await sourceOf(pi, prompt)) === "extension";
}

/** What has given Pi the command that a prompt begins with, if Pi has it. */
export async function sourceOf(pi: PiProcess, prompt: string): Promise<string | undefined> {
  if (!prompt.startsWith("/")) return undefined;
  const [word] = prompt.slice(1).split(" ", 1);
  const { commands } = await pi.request<{ commands: { name: string; source: string }[] }>({ type: "get_commands" });
  return commands.find(({ name }) => name === word)?.source;
}
