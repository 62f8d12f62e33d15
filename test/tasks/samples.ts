import type { NewTask } from "../../src/tasks/machine/machine.ts";

export function request(id: string, more: Partial<NewTask> = {}): NewTask {
  const from = { id: "local.operator", name: "operator" };
  const to = { id: "@builder", name: "@builder" };
  return { id, mesh: "local", from, origin: "operator", to, text: `Do ${id}`, ...more };
}

export function holderNamed(name: string) {
  return { id: `local.${name}`, name, seatId: name };
}
