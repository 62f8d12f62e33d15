// A program that embeds Pi and answers Cotal mail until Ctrl-C. Copy standalone.js into Pi's extensions folder, then:
//   COTAL_NAME=helper COTAL_LINK="$(cotal-pi link)" node sdk-host.mjs
import { createAgentSession } from "@earendil-works/pi-coding-agent";

const { session } = await createAgentSession();
session.subscribe(({ assistantMessageEvent: update }) => {
  if (update?.type === "text_end") console.log(update.content);
});

// This fires session_start. Until then the extension stays off the mesh.
await session.bindExtensions({});
process.on("SIGINT", () => session.dispose());
