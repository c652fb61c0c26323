"""Finds whether a change to the registry could let anybody do more than before. In doubt, it could."""

from proxy.config.overlay import as_written
from proxy.config.schema import Config, Tool
from proxy.config.sections.identity import LEVELS
from proxy.config.validation.tool_checks import names_of
from proxy.config.values import matches_any

_HARMLESS = {"description", "timeout", "page_size"}


def reasons(config: Config, name: str, new: Tool) -> list[str]:
    """Returns each way in which this descriptor widens access, or an empty list if there is none."""
    old = config.tools.get(name)
    if old is None:
        names = names_of(name, new) + names_of(name.partition("@")[0], new)
        if "@" in name:
            names += config.tools[name.partition("@")[0]].aliases
        elif new.version:
            names.append(f"{name}@{new.version}")
        granted = [
            agent
            for agent, grants in config.agents.items()
            if any(matches_any(grants.tools, each) for each in names)
        ]
        return [f"it becomes available to: {', '.join(granted)}"] if granted and new.enabled else []
    is_stricter = {
        "permission": LEVELS.index(new.permission) >= LEVELS.index(old.permission),
        "roles": bool(new.roles) and (not old.roles or set(new.roles) <= set(old.roles)),
        "context": set(new.context) >= set(old.context),
        "sensitive": set(new.sensitive) >= set(old.sensitive),
        "requires_confirmation": new.requires_confirmation,
        "untrusted": new.untrusted,
        "outbound": new.outbound,
        "data_labels": set(new.data_labels) >= set(old.data_labels),
        "refuse_labels": set(new.refuse_labels) >= set(old.refuse_labels),
        "result_fields": all(new.result_fields.get(path) == each for path, each in old.result_fields.items()),
        "enabled": not new.enabled,
        "resumes": new.resumes <= old.resumes,
    }
    before, after = as_written(old), as_written(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return [f"`{key}` changes" for key in changed if key not in _HARMLESS and not is_stricter.get(key)]
