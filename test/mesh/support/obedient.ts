import type { Script } from "../../../src/terminal/demo/scripted-model.ts";
import type { BarePeer } from "../../support/bare-peer.ts";
import { until } from "../../support/until.ts";
import type { World } from "../../support/world.ts";

/** The text that makes the obedient model call a tool. */
export function order(tool: string, args: object = {}) {
  return `order:${Buffer.from(JSON.stringify([tool, args])).toString("hex")}`;
}

export const obedient: Script = ({ news }) => {
  const [, hex] = /order:([0-9a-f]+)/.exec(news) ?? [];
  return hex ? { call: JSON.parse(Buffer.from(hex, "hex").toString()) } : { say: "Done." };
};

/** Has a seat with the obedient model call a tool, and returns what the tool told the model. */
export async function useTool(
  world: World,
  peer: BarePeer,
  seat: { principal: string; lifecycleUid: string },
  tool: string,
  args: object = {},
) {
  const from = world.requests.length;
  await peer.dm(seat, order(tool, args));
  const result = await until(
    () =>
      world.requests
        .slice(from)
        .flatMap(({ messages }) => messages.slice(messages.findLastIndex(({ role }) => role === "assistant")))
        .find(({ role }) => role === "tool"),
    `the result of ${tool}`,
  );
  await until(async () => (await peer.unacked(seat)) === 0);
  return result.text;
}
