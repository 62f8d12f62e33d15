export const STYLE = `
:root { color-scheme: light dark; --page: #fff; --ink: #1d2330; --dim: #5d6677; --rule: #dfe3ea; --panel: #f4f6f9;
  --working: #2f6fde; --waiting: #d98a00; --idle: #c4d3ec; --asleep: #b9a6dc; --stopped: #8a919e; --bad: #c92a35;
  --good: #17753c; --ask: #8f5a00 }
@media (prefers-color-scheme: dark) { :root { --page: #13161c; --ink: #e3e7ee; --dim: #9aa3b3; --rule: #2b313c;
  --panel: #1c212a; --working: #5d9bff; --waiting: #f0b042; --idle: #2f4260; --asleep: #6d5a96; --stopped: #666e7c;
  --bad: #ff7079; --good: #5bd088; --ask: #f0b042 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 20px 16px 48px; max-width: 960px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 22px; line-height: 1.25 }
h2 { margin: 26px 0 8px; font-size: 13px; letter-spacing: .06em; text-transform: uppercase; color: var(--dim) }
p, ul, ol { margin: 0; padding: 0; list-style: none }
code { font: 13px ui-monospace, monospace }
.dim, time { color: var(--dim) }
.text { white-space: pre-wrap }
.needs { max-height: 70vh; overflow-y: auto }
.needs li { display: flex; flex-wrap: wrap; gap: 2px 16px; justify-content: space-between; align-items: baseline;
  margin-bottom: 6px; padding: 8px 12px; border-left: 3px solid var(--waiting); background: var(--panel) }
.run { font-weight: 600; user-select: all }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; margin-bottom: 6px; font-size: 13px; color: var(--dim) }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; background: var(--shade) }
.legend .crash { width: 3px } .legend .asleep { height: 3px; vertical-align: middle }
.working { --shade: var(--working) } .waiting { --shade: var(--waiting) } .idle { --shade: var(--idle) }
.asleep { --shade: var(--asleep) } .stopped { --shade: var(--stopped) } .crash { --shade: var(--bad) }
.row { display: grid; grid-template-columns: 80px minmax(0, 1fr); gap: 8px; align-items: center; padding-right: 20px; font-size: 13px }
.row svg { width: 100%; height: 24px; overflow: visible }
.lane span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.lane path { fill: var(--shade) }
.lane .crash { stroke: var(--shade); stroke-width: 3 }
path { vector-effect: non-scaling-stroke }
.many { max-height: 70vh; overflow-y: auto; border-block: 1px solid var(--rule) }
.many .lane { font-size: 11px; line-height: 13px } .many svg { height: 13px }
.axis { position: relative; height: 20px; font-size: 11px; color: var(--dim) }
.axis span { position: absolute; top: 4px; transform: translateX(-50%); white-space: nowrap }
.spending svg { height: 90px }
.scale { display: flex; flex-direction: column; justify-content: space-between; height: 106px; text-align: right;
  font-size: 11px; color: var(--dim) }
.grid { stroke: var(--rule) } .area { fill: var(--working); opacity: .15 }
.line { fill: none; stroke: var(--working); stroke-width: 2 }
.tree ul { margin-left: 8px; padding-left: 10px; border-left: 1px solid var(--rule) }
.tree ul ul ul ul ul { margin: 0; padding: 0; border: 0 }
summary { display: grid; grid-template-columns: 116px minmax(0, 1fr) auto; gap: 0 8px; align-items: baseline; padding: 6px 0;
  border-top: 1px solid var(--rule); cursor: pointer }
summary:hover { background: var(--panel) }
summary span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
summary .dim { font-size: 13px } summary .outcome { grid-column: 2 / 4 }
.state { font-size: 13px; font-weight: 600; color: var(--dim) }
.state::before { content: "▸ " } [open] > summary .state::before { content: "▾ " }
.is-done { color: var(--good) } .is-failed { color: var(--bad) } .is-working { color: var(--working) }
.is-asking, .is-unanswered, .is-parked { color: var(--ask) }
.story { margin-bottom: 8px; padding: 8px 12px; background: var(--panel); font-size: 14px }
.story li { margin-top: 6px } .story .text { padding-left: 12px }
.lines li { padding: 6px 0; border-top: 1px solid var(--rule) }
@media (max-width: 520px) { summary { grid-template-columns: minmax(0, 1fr) auto }
  summary .title { order: 1 } summary .outcome { order: 2 } summary .title, summary .outcome { grid-column: 1 / 3 } }
`;
