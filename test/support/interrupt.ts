import { constants } from "node:os";
import { World } from "./world.ts";

/** For a long script. A world's daemon is built to outlive its caller, so Ctrl-C alone would leave it running. */
export function closeWorldsOnInterrupt() {
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.once(signal, () => {
      // The script goes on meanwhile, and fails as its processes vanish. That must not cut the clean-up short.
      process.on("uncaughtException", (error) => console.error(`After ${signal}: ${error.message}`));
      const closed = Promise.all([...World.open].map((world) => world.close()));
      void closed.then(() => process.exit(128 + constants.signals[signal]));
    });
  }
}
