import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse, parseAllDocuments } from "yaml";
import { ROOT } from "../support/world.ts";

export function exampleFile(name: string) {
  return readFileSync(join(ROOT, "examples", "kubernetes", name), "utf8");
}

export const [service, statefulSet] = parseAllDocuments(exampleFile("statefulset.yaml")).map((each) => each.toJS());
export const [container] = statefulSet.spec.template.spec.containers;
export const natsValues = parse(exampleFile("nats-values.yaml"));

/** The variables that the image sets. */
export const imageEnv: Record<string, string> = Object.fromEntries(
  /^ENV (.*)$/m
    .exec(exampleFile("Dockerfile"))![1]!
    .split(" ")
    .map((pair) => pair.split("=")),
);
