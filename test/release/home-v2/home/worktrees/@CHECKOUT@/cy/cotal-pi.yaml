budget: 100
notify: "test -e \"$HOME/notified\" && cat >> \"$HOME/notified\""
seats:
  - { persona: ada.md, retry-delay: 10ms, max-cost: 50 }
  - { name: bo, role: builder }
  - { name: cy, worktree: true, verify: "until [ -e \"$HOME/pass\" ]; do sleep 0.05; done; grep -q edited draft.txt" }
