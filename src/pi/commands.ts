import type { PiProcess } from "./process.ts";

/** Whether Pi would run this prompt as an extension's command. A template or a skill becomes an ordinary message. */
export async function isCommand(pi: PiProcess, prompt: string): Promise<boolean> {
  if (!prompt.startsWith("/")) return false;
  const [word] = prompt.slice(1).split(" ", 1);
  const { commands } = await pi.request<{ commands: { name: string; source: string }[] }>({ type: "get_commands" });
  return commands.some(({ name, source }) => name === word && source === "extension");
}
