"""The `runcast` command."""

import click

from runcast.cli.chat import chat
from runcast.cli.serve import serve
from runcast.errors import RuncastError
from runcast.version import __version__


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except RuncastError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, commands=[serve, chat])
@click.version_option(__version__, prog_name="runcast")
def main() -> None:
    """Stream LLM agents to people. Every flag also reads its RUNCAST_* variable."""
