"""Speed and results, measured. docs/performance.md and docs/results.md give the commands."""
