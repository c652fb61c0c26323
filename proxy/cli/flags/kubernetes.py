"""The flags of `sidegate inject`."""

from pathlib import Path

from proxy.cli_support.flags import CONFIG, Commands, add

ORDER = 40


def add_commands(commands: Commands) -> None:
    inject = add(
        commands,
        "inject",
        "proxy.cli.kubernetes.inject:inject",
        "print Kubernetes manifests with the sidecar added",
        CONFIG,
    )
    inject.add_argument("file", metavar="FILE", help="YAML or JSON; - reads a pipe")
    inject.add_argument("--image", required=True, help="Sidegate's, with its tag")
    inject.add_argument("--agent", metavar="NAME", help="for the pods without the label sidegate/agent")
    inject.add_argument("--name", default="sidegate", help="what the ConfigMaps' names start with")
    inject.add_argument("--secret", default="sidegate", metavar="NAME", help="the Secret that holds the keys")
    inject.add_argument(
        "--file",
        dest="files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="another that the configuration names; may be repeated",
    )
    inject.add_argument(
        "--bind-host", default="0.0.0.0", metavar="HOST", help="of the admin port; [::] for IPv6"
    )
    inject.add_argument("--no-config-maps", action="store_true", help="leave them to the Helm chart")
