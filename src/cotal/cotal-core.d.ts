/** An optional peer, which `cotal ext add` links to its own copy. This is all that we use of it. */
declare module "@cotal-ai/core" {
  export const registry: { register: (extension: { kind: string; name: string }) => void } | undefined;
  export const stagePlugin: unknown;
}
