"""What `info` says of a run. It needs no torch."""

from typing import Any

from rich.filesize import decimal


def describe_run_info(facts: dict[str, Any]) -> list[str]:
    best, settings, state = facts["best"], facts["settings"], "finished" if facts["finished"] else "not finished"
    best_text = best and f"validation {facts['metric']} {best['val_figure']:.3f}, in epoch {best['epoch']}"
    rows = {
        "run": f"{facts['model']}, on the task {facts['task']}",
        "questions": describe_counts(facts["questions"]),
        "epochs": f"{facts['epochs']} of {settings['epochs']} in {facts['seconds']:,.0f} s, {state}",
        "best": best_text or "none yet",
        "settings": " ".join(f"{name}={value}" for name, value in settings.items() if name not in ("model", "task")),
        "recipe": f"{facts['fingerprint']} ({', '.join(facts['recipe']['streams'])})",
        "size": decimal(facts["bytes"]),
    }
    return [f"{label:11} {text}" for label, text in rows.items()]


def describe_counts(questions: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in questions.items() if count)
