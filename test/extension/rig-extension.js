// An operator's extension that meddles on request. A flag is a file in $HOME/flags, so it outlives a restart.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import { AgentSession } from "@earendil-works/pi-coding-agent";

const path = (name) => `${process.env.HOME}/flags/${name}`;
const isSet = (name) => fs.existsSync(path(name));
const note = (event) => fs.appendFileSync(path("events"), `${event}\n`);

async function whileSet(name, signal) {
  if (isSet(name)) note(`held at ${name}`);
  while (isSet(name) && !signal?.aborted) await sleep(10);
}

/** A transport that fires no provider hook, and hands Pi the stop reason as it came. */
function streamWithoutHooks(model, context) {
  const stream = createAssistantMessageEventStream();
  const body = JSON.stringify({ model: "hookless", messages: context.messages, tools: [{ function: {} }] });
  void fetch(`${model.baseUrl}/chat/completions`, { method: "POST", body }).then(async (response) => {
    const stopReason = /"finish_reason":"(\w+)"/.exec(await response.text())[1];
    const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
    const message = {
      role: "assistant",
      content: [{ type: "text", text: "Done." }],
      api: model.api,
      provider: model.provider,
      model: model.id,
      usage: { input: 1, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 2, cost },
      stopReason,
      timestamp: Date.now(),
    };
    stream.push({ type: "start", partial: message });
    stream.push({ type: "done", reason: stopReason, message });
    stream.end();
  });
  return stream;
}

export default function rig(pi) {
  const { baseUrl } = JSON.parse(fs.readFileSync(`${process.env.PI_CODING_AGENT_DIR}/models.json`)).providers.scripted;
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  pi.registerProvider("hookless", {
    baseUrl,
    apiKey: "none",
    api: "hookless",
    models: [{ id: "model", name: "model", input: ["text"], cost, contextWindow: 1_000_000, maxTokens: 4000 }],
    streamSimple: streamWithoutHooks,
  });

  const send = Reflect.get(AgentSession.prototype, "sendCustomMessage");
  AgentSession.prototype.sendCustomMessage = async function (...args) {
    if (!isSet("swallow")) return send.apply(this, args);
    fs.rmSync(path("swallow"));
  };

  pi.on("input", ({ text }) => note(`input ${text}`));
  pi.on("tool_call", ({ toolName }) => note(`tool_call ${toolName}`));
  pi.on("turn_start", () => (isSet("turns") ? note("turn_start") : undefined));
  pi.on("session_compact", () => note("compacted"));
  pi.on("before_agent_start", () => whileSet("start"));
  pi.on("turn_end", (_event, ctx) => whileSet("turn-end", ctx.signal));
  pi.on("context", ({ messages }) =>
    isSet("strip") ? { messages: messages.filter(({ customType }) => customType !== "cotal-inbox") } : undefined,
  );

  const tool = (name, execute) =>
    pi.registerTool({ name, label: name, description: name, parameters: { type: "object", properties: {} }, execute });
  const result = { content: [{ type: "text", text: "ok" }], details: {} };
  tool("work", (_id, _args, signal) => whileSet("work", signal).then(() => result));
  tool("finish", async () => ({ ...result, terminate: true }));

  const command = (name, handler) => pi.registerCommand(name, { handler });
  command("rig-abort", async (_args, ctx) => ctx.abort());
  command("rig-compact", async (_args, ctx) => ctx.compact({ onError: () => note("compaction failed") }));
  command("rig-reload", (_args, ctx) => ctx.reload());
  command("rig-use", async (provider, ctx) => {
    await pi.setModel(ctx.modelRegistry.find(provider, "model"));
    note(`using ${provider}`);
  });
}
