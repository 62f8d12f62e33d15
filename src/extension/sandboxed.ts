// The entry that only a sandboxed seat loads. It gives Pi's tools their own names and looks, and does their work in the sandbox.
import { createReadStream } from "node:fs";
import * as Pi from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { POLICY_VARIABLE, REFUSALS_KEY } from "../api/sandbox.ts";
import { SandboxPolicy } from "../process/sandbox/policy.ts";
import { refuseUnconfinedTools } from "./sandbox-guard.ts";
import { fileOperations, grep, SandboxRunner } from "./sandbox-tools.ts";

// oxlint-disable-next-line no-explicit-any -- each tool has parameters and details of its own
type Tool = Omit<Pi.ToolDefinition<any, any, any>, "renderCall" | "renderResult">;

const COPY_OUTPUT = '[ -e "$1" ] || { mkdir -p -- "${1%/*}" && exec cat > "$1"; }';

export default function sandboxedSeat(pi: Pi.ExtensionAPI): void {
  const policy = v.parse(SandboxPolicy, JSON.parse(process.env[POLICY_VARIABLE] ?? ""));
  let tell: ((refusals: string) => void) | undefined;
  const runner = new SandboxRunner(policy, (refusals) => tell?.(JSON.stringify(refusals)));
  const settings = (): ReturnType<Pi.ExtensionAPI["getSettings"]> =>
    "getSettings" in pi ? pi.getSettings() : Pi.SettingsManager.create(policy.cwd).getGlobalSettings();
  let shellPath: string | undefined;
  const shell: Pi.BashOperations = {
    exec: (command, _cwd, options) => runner.shell([Pi.getShellConfig(shellPath).shell, "-c", command], options),
  };

  refuseUnconfinedTools(pi);
  pi.on("user_bash", () => ({ operations: shell }));
  // Registered this late, a tool takes the place of Pi's without being turned on, and clashes with no other extension's.
  pi.on("session_start", (_event, { ui, mode, cwd }) => {
    if (mode === "rpc") tell = (refusals) => ui.setStatus(REFUSALS_KEY, refusals);
    const { shellCommandPrefix: commandPrefix, images, ...rest } = settings();
    shellPath = rest.shellPath;
    const bash = Pi.createBashToolDefinition(cwd, { operations: shell, commandPrefix });
    const tools: Tool[] = [
      { ...withOutputInside(bash, runner), promptGuidelines: [...(bash.promptGuidelines ?? []), guideline(policy)] },
      ...[
        Pi.createReadToolDefinition,
        Pi.createWriteToolDefinition,
        Pi.createEditToolDefinition,
        Pi.createLsToolDefinition,
        Pi.createFindToolDefinition,
      ].map((create): Tool => {
        const toolFor = (signal?: AbortSignal): Tool => {
          const options = { operations: fileOperations(runner, signal), autoResizeImages: images?.autoResize };
          return create(cwd, options);
        };
        return {
          ...toolFor(),
          execute: (id, args, signal, ...more) => toolFor(signal).execute(id, args, signal, ...more),
        };
      }),
      {
        ...Pi.createGrepToolDefinition(cwd),
        execute: async (id, args, signal, _onUpdate, ctx) => {
          const input = args as Pi.GrepToolInput;
          // Pi's `find` reads a path as its `grep` does, and leaves the search to us.
          let place = "";
          const glob: Pi.FindOperations["glob"] = (_pattern, path) => ((place = path), []);
          const finder = Pi.createFindToolDefinition(cwd, { operations: { ...fileOperations(runner, signal), glob } });
          await finder.execute(id, { pattern: "*", path: input.path }, signal, undefined, ctx);
          const text = Pi.truncateHead(await grep(runner, place, input, signal)).content;
          return { content: [{ type: "text", text }], details: undefined };
        },
      },
    ];
    const active = pi.getActiveTools();
    for (const tool of tools) pi.registerTool(tool);
    pi.setActiveTools(active);
  });
}

/** Pi saves a long output in the machine's temporary folder, and tells the model to read it there. */
function withOutputInside(bash: Tool, runner: SandboxRunner): Tool {
  return {
    ...bash,
    execute: async (id, args, signal, onUpdate, ctx) => {
      let path: string | undefined;
      const watch: typeof onUpdate = (update) => {
        path = update.details?.fullOutputPath ?? path;
        onUpdate?.(update);
      };
      try {
        return await bash.execute(id, args, signal, watch, ctx);
      } finally {
        if (path)
          await runner
            .script(COPY_OUTPUT, [], { kind: "write", path, input: createReadStream(path) })
            .catch(console.error);
      }
    },
  };
}

function guideline({ writable, hosts }: SandboxPolicy): string {
  return `Your tools run in a sandbox. They can write only in ${writable.join(", ")} and /tmp, and reach ${hosts.length > 0 ? `only ${hosts.join(", ")}` : "no other host"}. Background processes end with their command, so start a server and use it in one command. If the sandbox refuses something that you need, say so; do not look for a way around it.`;
}
