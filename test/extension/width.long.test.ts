import { createRequire } from "node:module";
import { expect, test } from "vitest";
import { view } from "../../src/extension/views.ts";
import { PI_ENTRIES, PI_VERSIONS } from "../support/world.ts";

const TEXTS = {
  emoji: "👩‍👩‍👧‍👦 family 🇯🇵🇩🇪 flags 👍🏽👍🏽👍🏽 ❤️ 1️⃣",
  cjk: "  日本語のとても長い文章、中文句子，한국어 문장".repeat(9),
  tabs: "\tif (a)\t{\n\t\treturn\tb;\t}",
  ansi: "\u001b[31mred\u001b[0m \u001b[2J\u001b]0;title\u0007 \u009b1m\rover\bstrike",
  word: "x".repeat(1000),
  spaces: `${" ".repeat(300)}late e\u0301\u0301\u0301 \u200b`,
};

test.each(PI_VERSIONS)(
  "no line is too wide for Pi %s at any width from 2 to 200, and none has a peer's escape",
  async (pi) => {
    const tui = await import(createRequire(PI_ENTRIES[pi]).resolve("@earendil-works/pi-tui"));
    for (const [name, text] of Object.entries(TEXTS)) {
      const styled = view(tui.wrapTextWithAnsi, text, (line) => `\u001b[2m${line}\u001b[22m`);
      const plain = view(tui.wrapTextWithAnsi, text, (line) => line);
      for (let width = 2; width <= 200; width++) {
        expect(Math.max(...styled.render(width).map(tui.visibleWidth)), `${name} at ${width}`).toBeLessThanOrEqual(
          width,
        );
        if (name === "cjk" && width >= 4) for (const row of plain.render(width)) expect(row).toMatch(/^ {2}/);
        const shown = plain.render(width).join("");
        expect(shown).not.toMatch(/\p{Cc}/u);
        if (name !== "ansi") expect(shown.replace(/\s/g, "")).toBe(text.replace(/\s/g, ""));
      }
    }
  },
);
