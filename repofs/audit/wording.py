"""A record in plain words, for the terminal and the report alike."""

from repofs.audit.records import Record


def actor(record: Record) -> str:
    return record.agent or "(operator)"


def category(record: Record) -> str:
    return "probe" if record.details.get("probe") else record.kind


def action(record: Record) -> str:
    words = f"{record.operation} {' -> '.join(record.paths)}".strip()
    if record.details.get("other_paths"):
        words += " and other paths"
    return words if record.count == 1 else f"{words} (x{record.count})"


def remarks(record: Record) -> str:
    details = record.details
    if record.kind == "denied":
        seen = "told ENOENT" if details.get("hidden") else details.get("errno")
        words = ": ".join(filter(None, (seen, details.get("reason"))))
        return f"{words} [{details['rule']}]" if details.get("rule") else words
    if record.kind == "document" and {"version", "tokens", "max_tokens"} <= details.keys():
        return "version {version}, {tokens} of {max_tokens} tokens".format_map(details)
    if record.kind == "lost":
        return "records that could not be stored, most likely on a full disk"
    shown = {**details, **details.get("values", {}), "values": None, "policy": None}
    if len(record.paths) > 1:
        del shown["to"]
    return " ".join(f"{key}={_brief(key, value)}" for key, value in shown.items() if value)


def _brief(key: str, value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value)[:10] if key == "commit" else str(value)
